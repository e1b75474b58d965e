"""The page that shows whether a run is learning."""

__all__: list[str] = []
