"""Makes a plain solo-learn method, its own or a user's, into a class that takes main's config."""

import contextlib
import functools
import inspect
import re
import traceback
from collections.abc import Collection
from typing import Any

from omegaconf.errors import ConfigAttributeError

from guess_solo.errors import InputError, suggest
from guess_solo.solo import release
from guess_solo.solo.adapter import BaselineAdapter
from guess_solo.solo.discovery import IS_MAIN, solo
from guess_solo.solo.module import SoloConfig, plain
from guess_solo.solo.repairs import REPAIRS, Mixin

METHODS: dict[str, Any] = solo.methods.METHODS
ONLY_ON_MAIN = ("all4one", "mae", "mocov3", "supcon", "vibcreg")

# What the baselines need of a config. They would fail on it only in their first step.
TWO_VIEWS = (
    "All4One", "MoCoV2Plus", "NNBYOL", "NNCLR", "NNSiam", "ReSSL", "SimSiam", "VIbCReg", "VICReg",
    *(() if IS_MAIN else ("DINO",)),
)  # fmt: skip
TWO_VIEWS_OR_MORE = ("BYOL", "DINO", "MoCoV3", "SimCLR", "SwAV", "WMSE")
QUEUES_OF_WHOLE_BATCHES = ("All4One", "MoCoV2Plus", "NNBYOL", "NNCLR", "NNSiam", "ReSSL")


def is_solo_method(method: object) -> bool:
    return isinstance(method, type) and issubclass(method, solo.methods.BaseMethod)


def is_baseline(method: type) -> bool:
    return method.__module__.startswith("solo.")


def adapt(method: Any) -> Any:
    """In turn: `Adapted`, a user's classes, our repair, solo-learn's class, `BaselineAdapter`."""
    baseline = next(filter(is_baseline, method.__mro__))
    subclass = [] if method is baseline else [method]
    repair = [REPAIRS[baseline.__name__]] if baseline.__name__ in REPAIRS else []
    below = (
        [BaselineAdapter] if baseline is solo.methods.BaseMethod else [baseline, BaselineAdapter]
    )
    if IS_MAIN:
        bases = [*subclass, *_join(*repair, *below)]
    elif "cfg" in inspect.signature(method.__init__).parameters:
        bases = [*subclass, *_join(*repair, *release.shims(baseline, as_main=True), *below)]
    else:  # The release's constructors take keywords, so the config is unpacked above them all.
        bases = [*release.shims(method, as_main=False), *subclass, *_join(*repair, *below)]
    views = _views_of(method.__name__) if method is baseline else {}
    return type(method.__name__, (Adapted, *bases), {"original": method} | views)


def _join(*classes: type) -> list[type]:
    """One base class, so that a user's own comes before all of these."""
    return [type("Mended", classes, {})]


@functools.cache
def _declared_options(method: Any) -> dict[str, Any]:
    if not IS_MAIN:
        return release.method_defaults(method)
    # Main's baselines declare their keys only by reading them.
    source = inspect.getsource(next(filter(is_baseline, method.__mro__)))
    return dict.fromkeys(re.findall(r"cfg\.method_kwargs\.(\w+)", source))


class Adapted(Mixin):
    original: Any

    def __init__(self, cfg: SoloConfig) -> None:
        try:
            super().__init__(cfg)
        except ConfigAttributeError as error:
            raise InputError(f"{cfg.method} needs {error.full_key}.") from error
        except AssertionError as error:  # solo-learn's way to check its input.
            reason = str(error) or traceback.extract_tb(error.__traceback__)[-1].line
            raise InputError(f"{cfg.method} refuses this config: {reason}") from error

    @classmethod
    def option_keys(cls) -> Collection[str] | None:
        return cls._defaults({}) if is_baseline(cls.original) else None

    @classmethod
    def read_options(cls, name: str, values: dict[str, Any]) -> dict[str, Any]:
        if not is_baseline(cls.original):
            # What it finds wanting here, its constructor will say.
            with contextlib.suppress(AssertionError, ConfigAttributeError):
                values = {k: v for k, v in cls._defaults(values).items() if v is not None} | values
            return values
        defaults = cls._defaults({})
        for key, value in (defaults | values).items():
            if key not in defaults:
                raise InputError(f"{name} has no method_kwargs.{key}.{suggest(key, defaults)}")
            if value is None:
                raise InputError(f"{name} needs method_kwargs.{key}.")
            if isinstance(value, str) and isinstance(defaults[key], int | float):
                raise InputError(f"method_kwargs.{key}={value!r}: it should be a number.")
        return defaults | values

    @classmethod
    def check_batch(cls, options: dict[str, Any], batch: int, views: int) -> None:
        if is_baseline(cls.original) and "queue_size" in options:
            _check_queue(cls.original.__name__, options["queue_size"], batch, views)

    @classmethod
    def _defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        """Its `method_kwargs`, each with its default or else None."""
        sections = ("backbone", "data", "momentum", "optimizer", "scheduler")
        cfg = SoloConfig({"method_kwargs": given} | {section: {} for section in sections})
        filled = plain(cls.add_and_assert_specific_cfg(cfg), "method_kwargs")
        return _declared_options(cls.original) | filled

    def on_train_start(self) -> None:
        super().on_train_start()
        # solo-learn would take the first step after a resume with the momentum of step 0.
        if self.global_step and hasattr(self, "momentum_updater"):
            self.momentum_updater.update_tau(
                self.global_step, self.trainer.estimated_stepping_batches
            )

    def training_step(self, batch: Any, batch_idx: int) -> Any:
        """Logs the loss under the name that our methods use, beside its own."""
        self.probe_loss = 0
        out = super().training_step(batch, batch_idx)
        loss = out["loss"] if isinstance(out, dict) else out
        self.log_terms(ssl_loss=loss.detach() - self.probe_loss)
        return out

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        BaselineAdapter.on_save_checkpoint(
            self, checkpoint
        )  # A user's hook need not call its parent's.


def _views_of(baseline: str) -> dict[str, Any]:
    """`BlockModule`'s limits on the views, for the class of this name."""
    if baseline in TWO_VIEWS:
        return {"min_views": 2, "max_views": 2, "takes_small_views": IS_MAIN}
    return {"min_views": 2} if baseline in TWO_VIEWS_OR_MORE else {}


def _check_queue(baseline: str, size: int, batch: int, views: int) -> None:
    """Refuse a `queue_size` that the whole batch, with so many large views, cannot fill."""
    if baseline in QUEUES_OF_WHOLE_BATCHES and (size % batch or not size):
        nearest = max(1, round(size / batch)) * batch
        raise InputError(
            f"method_kwargs.queue_size={size} must be a multiple of the whole batch, {batch}. "
            f"Set method_kwargs.queue_size={nearest}, or change optimizer.batch_size."
        )
    if baseline == "SwAV" and size and views > 2:
        raise InputError("SwAV's queue holds two large views. Set method_kwargs.queue_size=0.")
    if baseline == "SwAV" and IS_MAIN and 0 < size < batch:
        raise InputError(f"method_kwargs.queue_size={size} must be 0, or at least {batch}.")
