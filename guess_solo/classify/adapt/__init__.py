"""From a pretrained network to a run for a user's images, with no config to write."""

__all__: list[str] = []
