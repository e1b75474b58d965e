"""Every config key, with its default and range. The names are those of solo-learn's main branch."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

from guess_solo.config.data import AbsolutePath, Data, Framing, Probability
from guess_solo.config.schedule import Schedule
from guess_solo.config.section import Feed, Free, Options, Role
from guess_solo.config.teacher import Teacher, timm_name
from guess_solo.config.views import Flip, View
from guess_solo.errors import InputError
from guess_solo.models.backbones import Stem

FORMAT_VERSION = 4
"""The format of checkpoints and run folders. A change needs a new number and a migration."""

CHECKPOINT_KEY = "guess_solo"


def check_format(version: int, path: Path) -> None:
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this guess-solo reads up to {FORMAT_VERSION}. "
            "Upgrade guess-solo."
        )


Accelerator = Literal["auto", "cpu", "gpu", "cuda", "mps"]
Devices = PositiveInt | Annotated[list[NonNegativeInt], Field(min_length=1)] | Literal["auto", -1]
Precision = Literal["auto", "32-true", "bf16-mixed", "16-mixed", "bf16", "32", "16", 32, 16]
HeadKind = Literal["auto", "ridge", "logistic", "probe"]

FROZEN = "frozen"
"""The `method` of a run that holds a pretrained network as it is."""
DESCRIBED = "descriptors"
"""The `method` of a run that adds descriptors of the network's patches."""


class Backbone(Options):
    name: Annotated[str, AfterValidator(timm_name)]
    stem: Stem | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    pretrained: bool = False
    weights: AbsolutePath | None = None
    """A local file with timm's weights, in place of the Hub's."""
    checkpoint: AbsolutePath | None = None

    @model_validator(mode="after")
    def _has_one_start(self) -> Self:
        if self.pretrained and self.checkpoint:
            raise ValueError("Set either backbone.pretrained or backbone.checkpoint.")
        if self.weights and not self.pretrained:
            raise ValueError("backbone.weights needs backbone.pretrained=true.")
        if "pretrained" in self.kwargs:
            raise ValueError("Set backbone.pretrained in place of backbone.kwargs.pretrained.")
        return self


class Optimizer(Options):
    """Rates are per 256 images, as in solo-learn: they are scaled with the whole batch."""

    name: Literal["adam", "adamw", "muon", "sgd", "lars"] = "adam"
    batch_size: Free[PositiveInt]
    """The images on each device. The fingerprint holds the whole batch."""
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
    size: Annotated[PositiveInt, Role.FREE, Role.USE] = 1
    shared_views: bool = False


class Evaluation(Options):
    classifier: Annotated[HeadKind, Role.USE] = "auto"
    """How the head is fitted. `evaluation.json`'s `linear` is always the protocol's probe."""
    precision: Annotated[Literal["32-true", "auto", "fast"], Role.USE] = "32-true"
    probe_epochs: Annotated[PositiveInt, Role.USE] = 500
    knn_k: Annotated[PositiveInt, Role.USE] = 5
    shots: Annotated[list[PositiveInt], Role.USE] = Field(default_factory=list)
    affine: Annotated[bool, Role.USE] = False


class Checkpoint(Options):
    enabled: bool = True
    dir: AbsolutePath = Field("trained_models", validate_default=True)
    frequency: PositiveInt | None = None
    """In epochs. None goes by the clock."""
    keep_prev: bool = False
    snapshots: NonNegativeInt = 0


class AutoResume(Options):
    enabled: bool = True
    max_hours: float | None = None  # solo-learn's recipes may set it. Our runs never expire.


class Wandb(Options):
    enabled: bool = False
    project: str = "guess-solo"
    entity: str | None = None
    group: str | None = None
    row: str | None = None
    """The label of the curve that this run is averaged into, on an experiment's dashboard."""
    offline: bool = False


class Performance(Options):
    disable_channel_last: bool = False
    compile: bool | None = None
    """None compiles on CUDA, if the run is long enough to repay it."""
    cuda_graphs: bool = False
    keep_freed_memory: bool = True

    @model_validator(mode="after")
    def _compiles_its_graphs(self) -> Self:
        if self.cuda_graphs and self.compile is False:
            raise ValueError(
                "performance.cuda_graphs compiles, which performance.compile=false forbids."
            )
        return self


class Unavailable(Options):
    """A feature of solo-learn's script that our commands lack. Recipes may switch it off."""

    enabled: Literal[False] = False


class TrainerFlags(Options):
    """The keys that go to Lightning's `Trainer` as they are."""

    max_epochs: NonNegativeInt
    max_steps: PositiveInt | Literal[-1] = -1
    limit_train_batches: Feed[PositiveInt | Annotated[float, Field(gt=0, le=1)] | None] = None
    limit_val_batches: Free[NonNegativeInt | Probability | None] = None
    accumulate_grad_batches: PositiveInt = 1
    gradient_clip_val: PositiveFloat | None = None
    num_sanity_val_steps: Free[NonNegativeInt] = 0
    log_every_n_steps: Free[PositiveInt] = 50
    deterministic: Free[bool | None] = None

    @property
    def share_of_an_epoch(self) -> float:
        return self.limit_train_batches if isinstance(self.limit_train_batches, float) else 1


class Machine(Options):
    """Where and how any training runs. None of it decides what is learnt."""

    accelerator: Annotated[Accelerator, Role.FREE, Role.USE] = "auto"
    devices: Annotated[Devices, Role.FREE, Role.USE] = 1
    num_nodes: Free[PositiveInt] = 1
    strategy: Free[Literal["auto", "ddp", "ddp_find_unused_parameters_true"] | None] = "auto"
    precision: Free[Precision | None] = None
    sync_batchnorm: Free[bool | None] = None
    performance: Free[Performance] = Performance()
    wandb: Free[Wandb] = Wandb()
    enable_progress_bar: Free[bool | None] = None


class Config(Machine, TrainerFlags):
    format_version: Free[Annotated[int, Field(ge=1, le=FORMAT_VERSION)]] = FORMAT_VERSION
    name: Free[Annotated[str, Field(min_length=1)]]
    method: str
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 5
    method_kwargs: dict[str, Any] = Field(default_factory=dict)
    """The method's options. It checks them itself, since a run must open where it is missing."""
    backbone: Feed[Backbone]
    data: Feed[Data]
    augmentations: Feed[Annotated[list[View], Field(min_length=1)]]
    optimizer: Optimizer
    scheduler: Schedule = Schedule()
    momentum: Momentum = Momentum()
    teacher: Teacher = Teacher()
    ensemble: Ensemble = Ensemble()
    evaluation: Free[Evaluation] = Evaluation()

    benchmark: Free[bool | None] = None
    """Whether cuDNN tries its algorithms. None does so unless the run is `deterministic`."""
    check_val_every_n_epoch: Free[PositiveInt | None] = None
    """None goes by the clock."""
    checkpoint: Free[Checkpoint] = Field(default_factory=lambda: Checkpoint.parse({}))
    auto_resume: Free[AutoResume] = AutoResume()
    resume_from_checkpoint: Free[AbsolutePath | None] = None

    knn_eval: Unavailable = Unavailable()
    auto_umap: Unavailable = Unavailable()

    @property
    def is_trained(self) -> bool:
        return self.method not in (FROZEN, DESCRIBED)

    @property
    def input_view(self) -> View:
        """The size and normalisation of the images that the finished run is given."""
        first, size = self.augmentations[0], self.teacher.joined and self.teacher.size
        return first.model_copy(update={"crop_size": size}) if size else first

    def settle(self, begun: "Config | None" = None, is_protocol: bool = False) -> None:
        """Fill in the framing and the flips that were left open, as in `begun` if there is one.

        The papers' protocols take an image's centre, and its mirror image for the same class.
        Neither is safe on a user's own images.
        """
        is_protocol = is_protocol or self.data.is_published
        usual: Framing = "centre" if is_protocol else "whole"
        self.data.framing = self.data.framing or (begun.data.framing if begun else usual)
        flip = begun.augmentations[0].horizontal_flip if begun else Flip(prob=0.5 * is_protocol)
        for view in self.augmentations:
            if view.horizontal_flip.prob is None:
                view.horizontal_flip = flip

    @model_validator(mode="after")
    def _trains(self) -> Self:
        if not self.max_epochs and self.is_trained:
            raise ValueError("max_epochs must be 1 or more.")
        return self

    @model_validator(mode="after")
    def _keeps_its_gradients(self) -> Self:
        if self.performance.cuda_graphs and self.accumulate_grad_batches > 1:
            raise ValueError(
                "performance.cuda_graphs overwrites the gradients at each batch, so "
                "accumulate_grad_batches must be 1."
            )
        return self

    @model_validator(mode="after")
    def _resumes_one_block(self) -> Self:
        if self.resume_from_checkpoint and self.ensemble.size > 1:
            raise ValueError("resume_from_checkpoint names one block, so ensemble.size must be 1.")
        return self
