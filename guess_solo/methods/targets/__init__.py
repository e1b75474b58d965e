"""What a method's correlations are drawn towards."""

__all__: list[str] = []
