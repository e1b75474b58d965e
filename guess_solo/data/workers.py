"""Starts a loader's workers without running the user's script again.

Where processes are not forked, each would import that script, and without a `__main__` guard
start the whole training anew.
"""

import io
import multiprocessing
import pickle
import sys
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Any

from guess_solo.messages import log


class _Process(SpawnProcess):
    def start(self) -> None:
        script, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        try:
            super().start()
        finally:
            sys.modules["__main__"] = script


class _WithoutScript(SpawnContext):
    Process = _Process


class _ScriptRefuser(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if getattr(value, "__module__", None) == "__main__":
            raise pickle.PicklingError(f"{value!r} is defined in your script")
        return NotImplemented


def worker_options(dataset: object, workers: int) -> dict[str, Any]:
    """A `DataLoader`'s arguments for so many workers, or for none if they cannot have its data."""
    # Asking for the method must not fix it, or the user's program could no longer set it.
    method = multiprocessing.get_start_method(allow_none=True)
    if not workers or (method or multiprocessing.get_all_start_methods()[0]) == "fork":
        return {"num_workers": workers}
    try:
        _ScriptRefuser(io.BytesIO(), 5, buffer_callback=lambda _: None).dump(dataset)
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        log.info("The images are read without workers, which cannot be given them: %s", error)
        return {"num_workers": 0}
    return {"num_workers": workers, "multiprocessing_context": _WithoutScript()}
