"""The heads of the C4 architecture, which torchvision does not ship."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import roi_heads
from torchvision.ops import roi_align

from guess_solo.detection.stages import Stage

OUTPUT_SIDE = 7


class SharedHeads(roi_heads.RoIHeads):
    """The backbone's last stage runs on each region, once, for its class, box and mask alike."""

    def __init__(self, body: Stage, last: Stage, **settings: Any) -> None:
        head = nn.Sequential(last.layers, nn.BatchNorm2d(last.channels))
        super().__init__(box_roi_pool=None, box_head=head, **settings)
        self.scale, self.side = 1 / body.stride, OUTPUT_SIDE * last.stride // body.stride

    def forward(
        self, features: dict[str, Tensor], boxes: list[Tensor], sizes: Any, targets: Any = None
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        [maps] = features.values()
        if self.training:
            return [], self._losses(maps, boxes, targets)
        return self._detect(maps, boxes, sizes), {}

    def _regions(self, maps: Tensor, boxes: list[Tensor]) -> Tensor:
        return self.box_head(roi_align(maps, boxes, self.side, self.scale, aligned=True))

    def _losses(self, maps: Tensor, proposals: list[Tensor], targets: Any) -> dict[str, Tensor]:
        boxes, matches, labels, offsets = self.select_training_samples(proposals, targets)
        regions = self._regions(maps, boxes)
        outputs = self.box_predictor(regions.mean(dim=(2, 3)))
        classifier, box = roi_heads.fastrcnn_loss(*outputs, labels, offsets)
        losses = {"loss_classifier": classifier, "loss_box_reg": box}
        if self.mask_predictor is not None:
            is_foreground = [image_labels > 0 for image_labels in labels]
            losses["loss_mask"] = roi_heads.maskrcnn_loss(
                self.mask_predictor(regions[torch.cat(is_foreground)]),
                [image_boxes[rows] for image_boxes, rows in zip(boxes, is_foreground, strict=True)],
                [target["masks"] for target in targets],
                [target["labels"] for target in targets],
                [matched[rows] for matched, rows in zip(matches, is_foreground, strict=True)],
            )
        return losses

    def _detect(self, maps: Tensor, proposals: list[Tensor], sizes: Any) -> list[dict[str, Tensor]]:
        outputs = self.box_predictor(self._regions(maps, proposals).mean(dim=(2, 3)))
        boxes, scores, labels = self.postprocess_detections(*outputs, proposals, sizes)
        found = {"boxes": boxes, "scores": scores, "labels": labels}
        if self.mask_predictor is not None:
            logits = self.mask_predictor(self._regions(maps, boxes))
            found["masks"] = roi_heads.maskrcnn_inference(logits, labels)
        return [
            dict(zip(found, values, strict=True)) for values in zip(*found.values(), strict=True)
        ]
