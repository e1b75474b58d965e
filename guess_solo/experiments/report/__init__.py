"""An experiment's results as CSV, Markdown, LaTeX, HTML and W&B."""

__all__: list[str] = []
