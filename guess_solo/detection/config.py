"""The config of a transfer. Its defaults are the protocol of the self-supervised literature."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from guess_solo.config.hardware import count_devices
from guess_solo.config.schema import FORMAT_VERSION, Machine
from guess_solo.config.section import Free, Options
from guess_solo.errors import InputError

Task = Literal["detection", "segmentation"]
Format = Literal["voc", "coco"]
Side = Annotated[int, Field(ge=32, le=4096)]

SHAPES = "shapes"
"""Stands in place of a path, for generated samples."""

DEFAULT_FOLDERS = {"detection": "VOCdevkit", "segmentation": "coco"}
METRIC_NAMES = {
    "ap": "AP", "ap50": "AP50", "ap75": "AP75",
    "mask_ap": "mask AP", "mask_ap50": "mask AP50", "mask_ap75": "mask AP75",
}  # fmt: skip
PICTURE_NAME = "predictions.jpg"
PICTURE_NOTE = "Above, the annotations. Below, what scores 0.5 or more, or else the best guess."

SCHEDULES: dict[str, dict[str, Any]] = {
    "voc": {"max_steps": 24_000, "lr_drops": [18_000, 22_000], "warmup_steps": 100},
    "coco": {"max_steps": 90_000, "lr_drops": [60_000, 80_000], "warmup_steps": 1000},
    SHAPES: {"max_steps": 120, "lr_drops": [90, 110], "warmup_steps": 10},
}
SIZES: dict[str, dict[str, Any]] = {
    "voc": {"min_sizes": list(range(480, 801, 32))},
    "coco": {"min_sizes": list(range(640, 801, 32))},
    SHAPES: {
        "min_sizes": [64], "test_size": 64, "smallest_anchor": 16, "rois": 16, "proposals": 30,
        "batch_size": 4, "lr": 0.06, "precise_bn_steps": 8,
    },
}  # fmt: skip


class TransferData(Options):
    """The paths are free, since a transfer is told by its annotations."""

    train_path: Free[Annotated[str, Field(min_length=1)]]
    val_path: Free[Annotated[str, Field(min_length=1)] | None] = None
    keep_empty: bool = False
    num_workers: Free[NonNegativeInt] = 4


class Transfer(Machine):
    format_version: Free[Annotated[int, Field(ge=1, le=FORMAT_VERSION)]] = FORMAT_VERSION
    task: Task
    data: TransferData
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 5

    architecture: Literal["c4", "fpn"] = "c4"
    min_sizes: Annotated[list[Side], Field(min_length=1)]
    test_size: Side = 800
    max_size: Side = 1333
    smallest_anchor: PositiveInt = 32
    rois: Annotated[int, Field(ge=4)] = 512
    proposals: PositiveInt = 1000

    batch_size: PositiveInt = 16
    """The images of one step, over all devices and accumulated batches."""
    accumulate_grad_batches: Free[PositiveInt] = 1
    lr: PositiveFloat = 0.02
    weight_decay: NonNegativeFloat = 1e-4
    max_steps: PositiveInt
    warmup_steps: NonNegativeInt
    lr_drops: list[PositiveInt]
    precise_bn_steps: NonNegativeInt = 200

    voc_ap: Free[Literal["11_point", "all_point"]] = "11_point"
    checkpoint_steps: PositiveInt = 500
    log_every_n_steps: Free[PositiveInt] = 20

    @classmethod
    def following(cls, protocol: str, values: Mapping[str, Any]) -> Self:
        """The protocol, changed by `values`. The rate's drops keep their share of the steps."""
        schedule = SCHEDULES[protocol]
        cfg = cls.parse({**schedule, **SIZES[protocol], **values})
        share = cfg.max_steps / schedule["max_steps"]
        if "lr_drops" not in values:
            cfg.lr_drops = [max(1, round(share * step)) for step in cfg.lr_drops]
        if "warmup_steps" not in values and share < 1:
            cfg.warmup_steps = min(cfg.warmup_steps, cfg.max_steps // 10)
        if cfg.batch_size % cfg.shares:
            raise InputError(
                f"batch_size={cfg.batch_size} cannot be shared by {cfg.shares}, which is the "
                "devices times accumulate_grad_batches."
            )
        return cfg

    @property
    def shares(self) -> int:
        return count_devices(self) * self.num_nodes * self.accumulate_grad_batches
