"""Every config key, with its default and range. The names are those of solo-learn's main branch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from guess_solo.data.options import (
    IMAGENET_STATISTICS,
    STATISTICS,
    AbsolutePath,
    Data,
    Probability,
    View,
)
from guess_solo.host.method import FORMAT_VERSION
from guess_solo.host.schedules import Schedule
from guess_solo.models.backbones import Stem, pretrained_settings, stem_for
from guess_solo.options import Options
from guess_solo.runs.pretrained import stem_of


class Backbone(Options):
    name: str
    stem: Stem | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    pretrained: bool = False
    checkpoint: AbsolutePath | None = None

    @model_validator(mode="after")
    def _follow_the_weights(self) -> Self:
        if self.pretrained and self.checkpoint:
            raise ValueError("Set either backbone.pretrained or backbone.checkpoint.")
        if "pretrained" in self.kwargs:
            raise ValueError("Set backbone.pretrained in place of backbone.kwargs.pretrained.")
        if self.stem is None and self.checkpoint:
            self.stem = stem_of(Path(self.checkpoint))
        elif self.stem is None and self.pretrained:
            self.stem = "standard"
        return self


class Optimizer(Options):
    """Rates are per 256 images, as in solo-learn: they are scaled with the whole batch."""

    name: Literal["adam", "adamw", "sgd", "lars"] = "adam"
    batch_size: PositiveInt
    lr: PositiveFloat
    classifier_lr: NonNegativeFloat = 1e-3
    weight_decay: NonNegativeFloat = 1e-6
    exclude_bias_n_norm_wd: bool = False
    kwargs: dict[str, Any] = Field(default_factory=dict)


class Momentum(Options):
    base_tau: Probability = 0.99
    final_tau: Probability = 1.0
    classifier: bool = False


class Ensemble(Options):
    size: PositiveInt = 1
    shared_views: bool = False


class Evaluation(Options):
    probe_epochs: PositiveInt = 500
    knn_k: PositiveInt = 5
    shots: list[PositiveInt] = Field(default_factory=list)
    affine: bool = False


class Checkpoint(Options):
    enabled: bool = True
    dir: AbsolutePath = Field("trained_models", validate_default=True)
    frequency: PositiveInt = 1
    keep_prev: bool = False


class AutoResume(Options):
    enabled: bool = True
    max_hours: float | None = None  # solo-learn's recipes may set it. Our runs never expire.


class Wandb(Options):
    enabled: bool = False
    project: str = "guess-solo"
    entity: str | None = None
    group: str | None = None
    offline: bool = False


class Performance(Options):
    disable_channel_last: bool = False
    compile: bool = False
    keep_freed_memory: bool = True


class Unavailable(Options):
    """A feature of solo-learn's script that our commands lack. Recipes may switch it off."""

    enabled: Literal[False] = False


class TrainerFlags(Options):
    """The keys that go to Lightning's `Trainer` as they are."""

    max_epochs: PositiveInt
    max_steps: PositiveInt | Literal[-1] = -1
    limit_train_batches: PositiveInt | Annotated[float, Field(gt=0, le=1)] | None = None
    limit_val_batches: NonNegativeInt | Probability | None = None
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: PositiveFloat | None = None
    check_val_every_n_epoch: PositiveInt = 1
    num_sanity_val_steps: NonNegativeInt = 0
    log_every_n_steps: PositiveInt = 50
    deterministic: bool | None = None
    benchmark: bool | None = None

    @property
    def share_of_an_epoch(self) -> float:
        return self.limit_train_batches if isinstance(self.limit_train_batches, float) else 1


class Machine(Options):
    """Where and how any training runs. None of it decides what is learnt."""

    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"] = "auto"
    devices: (
        PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] | Literal["auto", -1]
    ) = 1
    num_nodes: PositiveInt = 1
    strategy: Literal["auto", "ddp", "ddp_find_unused_parameters_true"] | None = "auto"
    precision: (
        Literal["auto", "32-true", "bf16-mixed", "16-mixed", "bf16", "32", "16", 32, 16] | None
    ) = None
    sync_batchnorm: bool | None = None
    performance: Performance = Performance()
    wandb: Wandb = Wandb()
    enable_progress_bar: bool | None = None


class Config(Machine, TrainerFlags):
    format_version: Annotated[int, Field(ge=1, le=FORMAT_VERSION)] = FORMAT_VERSION
    name: Annotated[str, Field(min_length=1)]
    method: str
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 5
    method_kwargs: dict[str, Any] = Field(default_factory=dict)
    backbone: Backbone
    data: Data
    augmentations: Annotated[list[View], Field(min_length=1)]
    optimizer: Optimizer
    scheduler: Schedule = Schedule()
    momentum: Momentum = Momentum()
    ensemble: Ensemble = Ensemble()
    evaluation: Evaluation = Evaluation()

    checkpoint: Checkpoint = Field(default_factory=lambda: Checkpoint.parse({}))
    auto_resume: AutoResume = AutoResume()
    resume_from_checkpoint: AbsolutePath | None = None

    knn_eval: Unavailable = Unavailable()
    auto_umap: Unavailable = Unavailable()

    @model_validator(mode="after")
    def _fill_in(self) -> Self:
        """Write out whatever follows from other keys, so that a stored run never depends on it."""
        first = self.augmentations[0]
        mean, std = STATISTICS.get(self.data.dataset, IMAGENET_STATISTICS)
        if self.backbone.pretrained and not (first.mean and first.std):
            settings = pretrained_settings(self.backbone.name)
            mean, std = settings.mean, settings.std
        for view in self.augmentations:
            view.mean, view.std = view.mean or first.mean or mean, view.std or first.std or std
        self.backbone.stem = self.backbone.stem or stem_for(first.crop_size)
        if self.resume_from_checkpoint and self.ensemble.size > 1:
            raise ValueError("resume_from_checkpoint names one block, so ensemble.size must be 1.")
        return self
