"""HTML pages and their charts, and the page that shows whether a run is learning."""

__all__: list[str] = []
