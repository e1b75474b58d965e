"""Typed sections of the config, whose faults are reported by key."""

from collections.abc import Mapping
from typing import Any, Self, get_args

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from guess_solo.errors import InputError, suggest


class Options(BaseModel):
    """A config section. Its fields are the only place where a key's default and range stand."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, values: Mapping[str, Any], section: str = "") -> Self:
        """Check `values`, which stand under `section` in the config."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            faults = error.errors()
            # A misspelt key also shows up as a missing one, and is the better thing to report.
            fault = next((f for f in faults if f["type"] == "extra_forbidden"), faults[0])
            raise InputError(cls._describe(fault, section)) from None

    @classmethod
    def _describe(cls, fault: ErrorDetails, section: str) -> str:
        prefix = f"{section}." if section else ""
        key = prefix + ".".join(map(str, fault["loc"]))
        known = cls._keys(prefix)
        if fault["type"] == "extra_forbidden":
            return f"Unknown config key {key}.{suggest(key, known)}"
        parent = key.rpartition(".")[0]
        if key not in known and parent in known and isinstance(fault["loc"][-1], str):
            key = parent  # The last part names the member of a union that was tried.
        if fault["type"] == "missing":
            return f"The config must set {key}."
        if fault["type"] == "value_error":
            return str(fault["ctx"]["error"])
        if fault["type"] == "model_type":
            return f"{key} is a section, so it cannot be {fault['input']!r}. Set a key inside it."
        return f"{key}={fault['input']!r}: {fault['msg']}."

    @classmethod
    def _keys(cls, prefix: str) -> list[str]:
        keys = []
        for name, field in cls.model_fields.items():
            keys.append(prefix + name)
            nested = {f"{name}.": field.annotation}
            nested |= {f"{name}.0.": item for item in get_args(field.annotation)}
            for path, kind in nested.items():
                if isinstance(kind, type) and issubclass(kind, Options):
                    keys += kind._keys(prefix + path)
        return keys
