"""From images to arrays: the encoder, the store that spares it a second pass, and neighbours."""

__all__: list[str] = []
