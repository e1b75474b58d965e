"""The typed config: its schema, its composition from YAML, and its fingerprint."""

__all__: list[str] = []
