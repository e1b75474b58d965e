"""Typed sections of the config, whose faults are reported by key."""

import enum
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Self, TypeVar, get_args, get_origin

from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from guess_solo.errors import InputError, suggest


class Role(enum.Enum):
    """Marks a field, and all keys below it, as in `Annotated[int, Role.FREE]`."""

    FREE = "may change between two starts of a run, as it does not decide what is learnt"
    FEED = "decides the batches that a block sees, or the weights that it starts from"
    SOURCE = "says which images are meant"
    USE = "can be set when a finished run is used"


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
    def keys_of(cls, role: Role) -> list[str]:
        """The dotted keys that carry this mark themselves."""
        return [key for key, field in cls._fields("") if role in field.metadata]

    def values_of(self, role: Role) -> dict[str, Any]:
        return self.model_dump(include=set(self.keys_of(role)))

    def deciding_values(self, role: Role | None = None) -> dict[str, Any]:
        """By dotted key, the values that are not free. With a role, only those that have it."""
        free = tuple(f"{key}." for key in self.keys_of(Role.FREE))
        wanted = tuple(f"{key}." for key in self.keys_of(role)) if role else ""
        values = flatten(self.model_dump(mode="json"))
        return {
            key: value
            for key, value in values
            if f"{key}.".startswith(wanted) and not f"{key}.".startswith(free)
        }

    @classmethod
    def _describe(cls, fault: ErrorDetails, section: str) -> str:
        prefix = f"{section}." if section else ""
        key = prefix + ".".join(map(str, fault["loc"]))
        known = [key for key, _ in cls._fields(prefix)]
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
    def _fields(cls, prefix: str) -> Iterator[tuple[str, FieldInfo]]:
        for name, field in cls.model_fields.items():
            yield prefix + name, field
            path = f"{name}.0." if get_origin(field.annotation) is list else f"{name}."
            for kind in (field.annotation, *get_args(field.annotation)):
                if isinstance(kind, type) and issubclass(kind, Options):
                    yield from kind._fields(prefix + path)


def flatten(section: dict[str, Any] | list[Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in section.items() if isinstance(section, dict) else enumerate(section):
        if isinstance(value, dict | list):
            yield from flatten(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


_T = TypeVar("_T")
Free = Annotated[_T, Role.FREE]
Feed = Annotated[_T, Role.FEED]
