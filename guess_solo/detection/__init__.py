"""Fine-tunes a block for detection or instance segmentation. It needs the `detection` extra."""

__all__: list[str] = []
