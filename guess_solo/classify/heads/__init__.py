"""From features and labels to answers: the head, a run's labels and classifier, and the verdict."""

__all__: list[str] = []
