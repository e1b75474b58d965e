"""Fine-tuning as a Lightning module."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from guess_solo.config.schema import CHECKPOINT_KEY, FORMAT_VERSION
from guess_solo.data.annotations import Annotation, encode
from guess_solo.detection.config import Transfer
from guess_solo.detection.loading import Item
from guess_solo.detection.metrics import Found
from guess_solo.solo.lightning import pl
from guess_solo.training.trainer import EpochSummary

MOMENTUM, WARMUP_START, DROP = 0.9, 0.001, 0.1


class FineTuning(pl.LightningModule):
    """A test leaves what was found in each held-out sample in `predictions`, on every rank."""

    def __init__(self, detector: nn.Module, classes: list[str], cfg: Transfer) -> None:
        super().__init__()
        self.detector, self.classes, self.cfg = detector, classes, cfg
        self.predictions: dict[int, list[Found]] = {}

    def forward(self, batch: dict[str, list[Item]]) -> Any:
        images = [item["image"] / 255 for item in batch["items"]]
        return self.detector(images, batch["items"] if self.training else None)

    def training_step(self, items: list[Item], batch_idx: int) -> Tensor:
        losses = self({"items": items})
        losses["loss"] = sum(losses.values())
        self.log_dict({f"train_{name}": value for name, value in losses.items()}, batch_size=1)
        return losses["loss"]

    def test_step(self, items: list[Item], batch_idx: int) -> None:
        for item, output in zip(items, self({"items": items}), strict=True):
            labels, boxes, scores = (output[key].tolist() for key in ("labels", "boxes", "scores"))
            masks: Any = [None] * len(labels)
            if "masks" in output:
                masks = map(encode, (output["masks"][:, 0] >= 0.5).cpu().numpy())
            self.predictions[item["index"]] = [
                Found(Annotation(self.classes[label - 1], tuple(box), mask), score)
                for label, box, mask, score in zip(labels, boxes, masks, scores, strict=True)
            ]

    def on_test_epoch_end(self) -> None:
        if self.trainer.world_size > 1:
            shares: list[Any] = [None] * self.trainer.world_size
            dist.all_gather_object(shares, self.predictions)
            self.predictions = {index: found for share in shares for index, found in share.items()}

    def configure_optimizers(self) -> Any:
        norms = (m for m in self.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm))
        spared = dict.fromkeys(parameter for norm in norms for parameter in norm.parameters())
        decayed = [parameter for parameter in self.parameters() if parameter not in spared]
        groups: list[dict[str, Any]] = [
            {"name": "weights", "params": decayed, "weight_decay": self.cfg.weight_decay},
            {"name": "norms", "params": list(spared)},
        ]
        optimizer = torch.optim.SGD(groups, self.cfg.lr, MOMENTUM)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda k: rate_factor(self.cfg, k))
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[CHECKPOINT_KEY] = {
            "format_version": FORMAT_VERSION,
            "config": self.cfg.model_dump(mode="json"),
            "classes": self.classes,
            "finished": self.trainer.global_step >= self.cfg.max_steps,
        }


def rate_factor(cfg: Transfer, step: int) -> float:
    warmth = min(1, step / cfg.warmup_steps) if cfg.warmup_steps else 1
    drops = sum(step >= drop for drop in cfg.lr_drops)
    return (WARMUP_START + (1 - WARMUP_START) * warmth) * DROP**drops


class PreciseBatchNorm(pl.Callback):
    """After the last step, replaces BatchNorm's moving averages by those of the final weights."""

    def on_train_epoch_end(self, trainer: Any, pl_module: Any) -> None:
        cfg = pl_module.cfg
        if trainer.global_step < cfg.max_steps or not cfg.precise_bn_steps:
            return
        loader = trainer.datamodule.stretch(min(cfg.precise_bn_steps, cfg.max_steps), True)
        batches = ({"items": trainer.strategy.batch_to_device(items)} for items in loader)
        with trainer.precision_plugin.forward_context():
            update_bn(batches, pl_module)


class StepSummary(EpochSummary):
    def place(self, trainer: pl.Trainer) -> str:
        return f"Step {trainer.global_step}/{trainer.max_steps}"
