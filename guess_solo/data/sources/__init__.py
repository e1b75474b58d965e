"""Where images come from: folders, tables, published data sets and Python objects."""

__all__: list[str] = []
