"""What `guess_solo.pretrain` and `guess_solo.load` do and return."""

__all__: list[str] = []
