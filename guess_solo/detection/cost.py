"""What fine-tuning a C4 detector costs, counted without weights or data."""

import statistics

import torch
from torch import nn

from guess_solo.detection.c4 import OUTPUT_SIDE
from guess_solo.detection.config import Transfer
from guess_solo.detection.stages import split_backbone
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.module import TRAINED, forward_flops

ASPECT_RATIO = 4 / 3
"""That of most photographs in VOC and COCO."""


def transfer_flops(architecture: Architecture, cfg: Transfer, held_out: int) -> float:
    """The operations of training, and of scoring so many images. Small heads are left out."""
    with torch.device("meta"):
        *stages, last = split_backbone(architecture.build())
        channels, stride = stages[-1].channels, stages[-1].stride
        proposer = nn.Conv2d(channels, channels, 3, padding=1)
    body = nn.Sequential(*(stage.layers for stage in stages), proposer).eval()
    side = OUTPUT_SIDE * last.stride // stride
    a_region = forward_flops(last.layers.eval(), (channels, side, side), "meta")

    def an_image(height: float, regions: int) -> float:
        shape = 3, round(height), round(height * ASPECT_RATIO)
        return forward_flops(body, shape, "meta") + regions * a_region

    passes = cfg.batch_size * (TRAINED * cfg.max_steps + cfg.precise_bn_steps)
    training = passes * an_image(statistics.mean(cfg.min_sizes), cfg.rois)
    return training + held_out * an_image(cfg.test_size, cfg.proposals)
