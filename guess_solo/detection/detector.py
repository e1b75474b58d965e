"""torchvision's Faster R-CNN and Mask R-CNN around a pretrained backbone."""

from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn
from torchvision.models.detection import faster_rcnn, mask_rcnn, roi_heads, rpn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.models.detection.generalized_rcnn import GeneralizedRCNN
from torchvision.models.detection.transform import GeneralizedRCNNTransform
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign
from torchvision.ops.feature_pyramid_network import LastLevelMaxPool

from guess_solo.data.preprocessing import Preprocessing
from guess_solo.detection.c4 import SharedHeads
from guess_solo.detection.config import Transfer
from guess_solo.detection.stages import Stage, split_backbone

HEAD_CHANNELS, C4_ANCHOR_SIZES, ASPECT_RATIOS = 256, 5, (0.5, 1.0, 2.0)
RPN_SETTINGS = {
    "fg_iou_thresh": 0.7, "bg_iou_thresh": 0.3, "batch_size_per_image": 256,
    "positive_fraction": 0.5, "nms_thresh": 0.7,
}  # fmt: skip
ROI_SETTINGS = {
    "fg_iou_thresh": 0.5, "bg_iou_thresh": 0.5, "positive_fraction": 0.25,
    "bbox_reg_weights": None, "score_thresh": 0.05, "nms_thresh": 0.5, "detections_per_img": 100,
}  # fmt: skip
PROPOSALS = {"c4": ((12, 6), (2, 1)), "fpn": ((2, 1), (1, 1))}
"""Before and after suppression, in training and testing, as multiples of the key `proposals`."""


class Pyramid(nn.Module):
    def __init__(self, stages: Sequence[Stage], channels: int) -> None:
        super().__init__()
        levels = {stage.stride: (place, stage.channels) for place, stage in enumerate(stages)}
        self.names = [str(place) for place, _ in levels.values()]
        self.stages = nn.ModuleList(stage.layers for stage in stages)
        inputs = [width for _, width in levels.values()]
        self.fpn = FeaturePyramidNetwork(inputs, channels, LastLevelMaxPool(), nn.BatchNorm2d)

    def forward(self, maps: Tensor) -> dict[str, Tensor]:
        outputs = {str(place): (maps := stage(maps)) for place, stage in enumerate(self.stages)}
        return self.fpn(OrderedDict((name, outputs[name]) for name in self.names))


def create_detector(
    backbone: nn.Module, steps: Preprocessing, classes: int, cfg: Transfer
) -> GeneralizedRCNN:
    """A detector that takes over the backbone's modules, with its pretraining's normalisation."""
    stages = split_backbone(backbone)
    body, proposer, heads = (_c4 if cfg.architecture == "c4" else _fpn)(stages, classes + 1, cfg)
    nn.init.normal_(heads.box_predictor.cls_score.weight, std=0.01)
    nn.init.normal_(heads.box_predictor.bbox_pred.weight, std=0.001)
    # In half precision, anchors and boxes would be several pixels off.
    for part in filter(None, (body, proposer.head, heads.box_predictor, heads.mask_predictor)):
        part.register_forward_hook(_outputs_in_fp32)
    transform = _Transform(cfg.min_sizes, cfg.max_size, steps.mean, steps.std, test=cfg.test_size)
    return GeneralizedRCNN(body, proposer, heads, transform)


def _c4(stages: list[Stage], labels: int, cfg: Transfer) -> tuple[nn.Module, Any, Any]:
    *body, last = stages
    sizes = [cfg.smallest_anchor << k for k in range(C4_ANCHOR_SIZES)]
    heads = SharedHeads(body[-1], last, **_predictors(last.channels, last.channels, labels, cfg))
    proposer = _proposer(body[-1].channels, [sizes], cfg)
    return nn.Sequential(*(stage.layers for stage in body)), proposer, heads


def _fpn(stages: list[Stage], labels: int, cfg: Transfer) -> tuple[nn.Module, Any, Any]:
    width, norm = min(HEAD_CHANNELS, stages[-1].channels), nn.BatchNorm2d
    body, settings = Pyramid(stages, width), _predictors(4 * width, width, labels, cfg)
    if cfg.task == "segmentation":
        settings["mask_roi_pool"] = MultiScaleRoIAlign(body.names, 14, sampling_ratio=2)
        settings["mask_head"] = mask_rcnn.MaskRCNNHeads(width, 4 * [width], 1, norm)
    heads = roi_heads.RoIHeads(
        MultiScaleRoIAlign(body.names, 7, sampling_ratio=2),
        faster_rcnn.FastRCNNConvFCHead((width, 7, 7), 4 * [width], [4 * width], norm),
        **settings,
    )
    sizes = [[cfg.smallest_anchor << level] for level in range(len(body.names) + 1)]
    return body, _proposer(width, sizes, cfg), heads


def _proposer(channels: int, sizes: list[list[int]], cfg: Transfer) -> nn.Module:
    anchors = AnchorGenerator(sizes, [ASPECT_RATIOS] * len(sizes))
    before, after = (
        {"training": training * cfg.proposals, "testing": testing * cfg.proposals}
        for training, testing in PROPOSALS[cfg.architecture]
    )
    head = rpn.RPNHead(channels, anchors.num_anchors_per_location()[0])
    return rpn.RegionProposalNetwork(
        anchors, head, pre_nms_top_n=before, post_nms_top_n=after, **RPN_SETTINGS
    )


def _predictors(features: int, channels: int, labels: int, cfg: Transfer) -> dict[str, Any]:
    settings: dict[str, Any] = ROI_SETTINGS | {"batch_size_per_image": cfg.rois}
    settings["box_predictor"] = faster_rcnn.FastRCNNPredictor(features, labels)
    if cfg.task == "segmentation":
        hidden = min(HEAD_CHANNELS, channels)
        settings["mask_predictor"] = mask_rcnn.MaskRCNNPredictor(channels, hidden, labels)
        nn.init.normal_(settings["mask_predictor"].mask_fcn_logits.weight, std=0.001)
    return settings


class _Transform(GeneralizedRCNNTransform):
    """Tests at a size of its own, where torchvision would take the last training size."""

    def __init__(self, sizes: list[int], *others: Any, test: int) -> None:
        super().__init__(tuple(sizes), *others)
        self.sizes = {True: tuple(sizes), False: (test,)}

    def train(self, mode: bool = True) -> nn.Module:
        self.min_size = self.sizes[mode]
        return super().train(mode)


def _outputs_in_fp32(_module: nn.Module, _inputs: Any, outputs: Any) -> Any:
    if isinstance(outputs, Tensor):
        return outputs.float()
    if isinstance(outputs, dict):
        return OrderedDict((key, value.float()) for key, value in outputs.items())
    return [_outputs_in_fp32(_module, _inputs, output) for output in outputs]
