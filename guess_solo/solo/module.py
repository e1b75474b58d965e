"""What the trainer, the planner and the reports may ask of any method, ours or solo-learn's."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple, cast

import torch
from omegaconf import DictConfig, OmegaConf
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from guess_solo.config.schedule import Schedule
from guess_solo.config.schema import CHECKPOINT_KEY, FORMAT_VERSION
from guess_solo.errors import InputError
from guess_solo.losses.batch import world_size
from guess_solo.losses.correlation import Correlation, Matrix
from guess_solo.messages import log
from guess_solo.models.backbones import RESNETS
from guess_solo.models.sizes import sides
from guess_solo.optim.optimizers import create_optimizer, create_scheduler
from guess_solo.solo.backbones import Architecture, solo_learns_stem
from guess_solo.solo.discovery import IS_MAIN, solo
from guess_solo.solo.lightning import has_taken_all_steps, is_logging_step

TRAINED = 3
"""A training step's cost in forward passes, since a backward pass costs two."""

_COUNTED: dict[tuple[type, str, tuple[int, ...]], int] = {}

SoloConfig = DictConfig
"""What solo-learn hands to a method's constructor."""

HeldLog = tuple[str, Any, tuple[Any, ...], dict[str, Any]]
"""The arguments of a call of `log` that is yet to be made."""

BASE_DEFAULTS: dict[str, Any] = {
    "accumulate_grad_batches": 1,
    "backbone.kwargs": {},
    "knn_eval.enabled": False,
    "knn_eval.k": 20,
    "knn_eval.distance_func": "euclidean",
    "method_kwargs": {},
    "optimizer.exclude_bias_n_norm_wd": False,
    "optimizer.kwargs": {},
    "performance.disable_channel_last": False,
    "scheduler.interval": "step",
    "scheduler.lr_decay_steps": None,
    "scheduler.min_lr": 0.0,
    "scheduler.warmup_epochs": 10,
    "scheduler.warmup_start_lr": 3e-5,
}
"""What solo-learn's base class writes into a config. Its script reads them from there."""


class Cost(NamedTuple):
    """Floating-point operations for one image."""

    each_epoch: float
    before: float = 0


def solo_config(values: Mapping[str, Any]) -> SoloConfig:
    """Fill in, in place, whatever solo-learn's `parse_cfg` and its base class would."""
    cfg = values if isinstance(values, DictConfig) else DictConfig(dict(values))
    OmegaConf.set_struct(cfg, False)
    for key in ("augmentations", "backbone", "optimizer"):
        if not cfg.get(key):
            raise InputError(f"The config must set {key}.")
    _fill_in(cfg, BASE_DEFAULTS)
    views, size = cfg.augmentations, cfg.augmentations[0].crop_size
    dataset = plain(cfg, "data").get("dataset")
    if dataset:  # Our commands name the stem. Without one, this is solo-learn's own script.
        _fill_in(cfg, {"backbone.stem": solo_learns_stem(dataset)})
    for flip in (view.horizontal_flip for view in views if "horizontal_flip" in view):
        if flip.prob is None:  # Our recipes leave it open, and only our own commands settle it.
            flip.prob = 0 if dataset == "custom" else 0.5
    counts = {
        "num_classes": 1,
        "num_large_crops": sum(view.num_crops for view in views if view.crop_size == size),
        "num_small_crops": sum(view.num_crops for view in views if view.crop_size != size),
    }
    defaults = {f"data.{key}": count for key, count in counts.items()} | {"seed": 0}
    _fill_in(cfg, defaults)
    return cfg


def _fill_in(cfg: SoloConfig, defaults: Mapping[str, Any]) -> None:
    for key, default in defaults.items():
        if OmegaConf.select(cfg, key) is None:
            OmegaConf.update(cfg, key, default)


def plain(cfg: SoloConfig, key: str = "") -> dict[str, Any]:
    """A config section in built-in types, which checkpoints can hold. Empty if it is absent."""
    section = OmegaConf.select(cfg, key)
    return cast(dict[str, Any], OmegaConf.to_container(section, resolve=True)) if section else {}


def forward_flops(network: Callable[[Tensor], Any], shape: tuple[int, ...], device: Any) -> int:
    """The operations in a network's convolutions and matrix products, for one image.

    A plan asks this of many networks without weights, most of which are built alike.
    """

    def count() -> int:
        with FlopCounterMode(display=False) as counter:
            network(torch.zeros(1, *shape, device=device))
        return counter.get_total_flops()

    if not isinstance(network, nn.Module) or torch.device(device).type != "meta":
        return count()
    if (key := (type(network), repr(network), shape)) not in _COUNTED:
        _COUNTED[key] = count()
    return _COUNTED[key]


class BlockModule(solo.methods.BaseMethod):
    """The Lightning module of a block. A method overrides whatever it wants to declare."""

    min_views: ClassVar[int] = 1
    max_views: ClassVar[int | None] = None
    """The fewest and the most views that it takes of the first size in `augmentations`."""
    takes_small_views: ClassVar[bool] = True
    needs_orbits: ClassVar[bool] = False
    """Whether it trains on orbits. If the data has none, they are generated."""
    has_protocol_projector: ClassVar[bool] = False
    """Whether experiments set its projector's widths for the data set, as the paper does."""
    uses_labels: ClassVar[bool] = False
    """Whether labels reach the backbone, which can then be scored on held-out images only."""
    trains_on_all_features: ClassVar[bool] = False
    """If false, it trains a backbone's `learnt_part`, to which using the run may add features."""
    needs_canonical = False
    """Whether a batch's last view must be the canonical image of its orbit."""

    last_features: Tensor | None = None
    last_projections: Tensor | None = None
    last_target: Matrix = None
    """The latest step's features, projections and target, for the monitors."""
    held_logs: list[HeldLog] | None = None
    """While this is a list, `log` only adds to it."""

    @classmethod
    def option_keys(cls) -> Collection[str] | None:
        """The keys that it takes in `method_kwargs`, or None if it may read any."""
        raise NotImplementedError

    @classmethod
    def read_options(cls, name: str, values: dict[str, Any]) -> dict[str, Any]:
        """Check `method_kwargs`, and fill in its defaults."""
        raise NotImplementedError

    @classmethod
    def check_batch(cls, options: dict[str, Any], batch: int, views: int) -> None:
        """Refuse `method_kwargs` that do not suit the whole batch, with so many large views."""

    def start(self, cfg: SoloConfig) -> None:
        """Read the config, and build the backbone and the online probe on it."""
        self.cfg, values = cfg, plain(cfg)
        self.schedule = Schedule.parse(values["scheduler"], "scheduler")
        whole, views = Architecture.of(values), values["augmentations"]
        self.architecture = whole if self.trains_on_all_features else whole.learnt_part()
        self.view_shapes = [
            (self.architecture.channels, *sides(view["crop_size"]))
            for view in views
            for _ in range(view["num_crops"])
        ]
        self._check_views(cfg.data.num_large_crops, cfg.data.num_small_crops)
        self.backbone = self.architecture.build()
        self.features_dim = cast(int, self.backbone.num_features)
        self.classifier = nn.Linear(self.features_dim, cfg.data.num_classes)

    def _check_views(self, large: int, small: int) -> None:
        least, most = self.min_views, self.max_views
        if not least <= large <= (most or large) or (small and not self.takes_small_views):
            count = {1: "one view", 2: "two views"}.get(least, f"{least} views")
            count += "" if most == least else f" to {most}" if most else " or more"
            size = "" if self.takes_small_views else ", all of one size"
            name = self.cfg.get("method", type(self).__name__)
            raise InputError(f"{name} needs augmentations with {count}{size}.")

    def backbones(self) -> Iterable[nn.Module]:
        """The networks of `backbone.name`'s kind, which all get any starting weights."""
        return [self.backbone]

    def cost(self) -> Cost:
        """One image's cost: by default, `forward` and its backward pass on each view."""
        each = {shape: forward_flops(self, shape, self.device) for shape in set(self.view_shapes)}
        return Cost(TRAINED * sum(each[shape] for shape in self.view_shapes))

    def reconstruct(self, images: Tensor) -> Tensor | None:
        """What a decoder makes of these images, if there is one that draws pictures."""
        return None

    def correlations(self, views: list[Tensor]) -> dict[str, Correlation | Tensor]:
        """C for these views, and T if it is drawn to one. Nothing, without a projector."""
        return {}

    def log_terms(self, **terms: Tensor) -> None:
        metrics = {f"train_{name}": value for name, value in terms.items()}
        self.log_dict(metrics, on_epoch=True, sync_dist=True)

    def log(self, name: str, value: Any, *args: Any, **kwargs: Any) -> None:
        """Log a value without making all ranks meet for it on steps that are not written."""
        if self.held_logs is not None:
            self.held_logs.append((name, value, args, kwargs))
            return None
        is_shared = kwargs.get("sync_dist") and not args and world_size() > 1
        if not is_shared or self._current_fx_name != "training_step":
            return super().log(name, value, *args, **kwargs)
        on_step, on_epoch = kwargs.pop("on_step", None) is not False, kwargs.pop("on_epoch", None)
        if on_epoch:  # The bare name is for callbacks that monitor it.
            shown = {"logger": False, "prog_bar": False} if on_step else {}
            super().log(name, value, on_step=False, on_epoch=True, **kwargs | shown)
        if on_epoch and on_step:
            super().log(f"{name}_epoch", value, on_step=False, on_epoch=True, **kwargs)
        if on_step and is_logging_step(self.trainer):
            super().log(f"{name}_step" if on_epoch else name, value, on_step=True, **kwargs)

    def configure_optimizers(self) -> dict[str, Any]:
        optimizer = create_optimizer(
            self.optimizer,
            self.learnable_params,
            self.cfg.optimizer.exclude_bias_n_norm_wd,
            may_fuse=not self.trainer.gradient_clip_val,  # Lightning cannot clip for a fused one.
            lr=self.lr,
            weight_decay=self.weight_decay,
            **plain(self.cfg, "optimizer.kwargs"),
        )
        steps, batches = self.trainer.estimated_stepping_batches, self.trainer.num_training_batches
        if math.isinf(steps) or math.isinf(batches):
            raise InputError("The schedule needs a loader with a length, and an end to training.")
        steps_per_epoch = max(1, math.ceil(batches / self.trainer.accumulate_grad_batches))
        overrun = self.schedule.describe_overrun(steps / steps_per_epoch)
        if overrun and self.trainer.is_global_zero:
            log.warning("%s", overrun)
        scheduler = create_scheduler(self.schedule, optimizer, steps_per_epoch, steps)
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if CHECKPOINT_KEY not in checkpoint or self.architecture.name not in RESNETS:
            return
        stem = Architecture.of(checkpoint[CHECKPOINT_KEY]["config"]).stem
        if stem != self.architecture.stem:
            raise InputError(f"The checkpoint has another stem. Add ++backbone.stem={stem}.")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = {
            "format_version": FORMAT_VERSION,
            "solo_learn": "main" if IS_MAIN else "1.0.2",
            "config": plain(self.cfg),
            "uses_labels": self.uses_labels,
            "finished": has_taken_all_steps(self.trainer),
        }
