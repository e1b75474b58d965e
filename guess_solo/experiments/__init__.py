"""The paper's tables as lists of jobs, their launching, and their report."""

__all__: list[str] = []
