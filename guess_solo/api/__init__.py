"""What `guess_solo.adapt`, `pretrain` and `load` do and return."""

__all__: list[str] = []
