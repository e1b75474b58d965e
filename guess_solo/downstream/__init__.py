"""Uses a finished run: embeddings, predictions, exports and its report."""

__all__: list[str] = []
