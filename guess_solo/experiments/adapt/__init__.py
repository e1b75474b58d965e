"""`guess-solo reproduce adapt`: adapted networks beside frozen ones, by the number of labels."""

__all__: list[str] = []
