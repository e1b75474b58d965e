"""The page of `guess-solo report`."""

__all__: list[str] = []
