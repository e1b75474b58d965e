"""Detection and segmentation, as further columns of a table."""

from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel, ConfigDict

from guess_solo.config.schema import Config, Machine
from guess_solo.detection.config import (
    DEFAULT_FOLDERS,
    PICTURE_NAME,
    SHAPES,
    Task,
    Transfer,
    TransferData,
)
from guess_solo.detection.stages import split_backbone
from guess_solo.errors import require_extra
from guess_solo.runs.folder import Run
from guess_solo.solo.backbones import Architecture

TASKS: dict[str, Task] = {"voc0712": "detection", "coco": "segmentation"}
PROTOCOLS = {"voc0712": "voc", "coco": "coco", SHAPES: SHAPES}
HELD_OUT = {"voc0712": 4952, "coco": 5000, SHAPES: 16}
METRICS = {"detection": ("ap", "ap50"), "segmentation": ("mask_ap50",)}


class Benchmark(BaseModel):
    """Stands in a plan where a data set to score on would. Its methods need the extra."""

    model_config = ConfigDict(frozen=True)

    dataset: str
    task: Task
    path: str

    @classmethod
    def find(cls, name: str, data_root: Path, is_generated: bool) -> Self:
        task = TASKS[name]
        if is_generated:
            return cls(dataset=SHAPES, task=task, path=SHAPES)
        return cls(dataset=name, task=task, path=str(data_root.resolve() / DEFAULT_FOLDERS[task]))

    @property
    def name(self) -> str:
        return self.dataset

    @property
    def data(self) -> Self:
        return self

    @property
    def metrics(self) -> tuple[str, ...]:
        return METRICS[self.task]

    def check_possible(self, cfg: Config) -> None:
        """Refuse data or a backbone that cannot be used, without reading the annotations."""
        require_extra("detection", "pycocotools")
        from guess_solo.detection.splits import protocol_of

        protocol_of(TransferData(train_path=self.path))
        with torch.device("meta"):
            split_backbone(Architecture.of(cfg).build())

    def training_images(self) -> int:
        """The images that fine-tuning passes through the detector."""
        protocol = self._protocol()
        return protocol.max_steps * protocol.batch_size

    def flops(self, cfg: Config) -> float:
        from guess_solo.detection.cost import transfer_flops

        return transfer_flops(Architecture.of(cfg), self._protocol(), HELD_OUT[self.dataset])

    def _protocol(self) -> Transfer:
        values = {"task": self.task, "data": {"train_path": self.path}}
        return Transfer.following(PROTOCOLS[self.dataset], values)

    def check_annotations(self) -> None:
        from guess_solo.detection.splits import load_splits

        load_splits(TransferData(train_path=self.path), self.task)

    def run(self, cfg: Config, block: int) -> dict[str, Any]:
        """Fine-tune on the machine that `cfg` names. Only the first rank gets the scores."""
        from guess_solo.detection.transfer import transfer, transfer_config

        values = cfg.model_dump(include={"seed", *Machine.model_fields}) | {"task": self.task}
        values["data"] = {"train_path": self.path, "num_workers": cfg.data.num_workers}
        out = Run.of(cfg).block_path(block) / f"{self.task}-{self.dataset}"
        if not (scores := transfer(Run.of(cfg), block, transfer_config(values), out)):
            return {}
        with Image.open(out / PICTURE_NAME) as picture:
            return scores | {"sample": {"predictions": torch.from_numpy(np.array(picture))}}
