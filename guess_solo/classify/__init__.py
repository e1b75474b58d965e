"""The application: from a folder of images and a few labels to a classifier."""

__all__: list[str] = []
