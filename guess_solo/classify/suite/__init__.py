"""`guess-solo reproduce adapt`: what `adapt` gains on a frozen network, by the number of labels."""

__all__: list[str] = []
