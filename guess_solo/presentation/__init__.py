"""Pages and spreadsheets, in which users' text stays text."""

__all__: list[str] = []
