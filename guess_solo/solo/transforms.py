"""solo-learn's augmentation pipeline, for one entry of `augmentations` in main's schema."""

from collections.abc import Callable
from typing import Any

from omegaconf import DictConfig
from PIL.Image import Image
from torch import Tensor
from torchvision import transforms

from guess_solo.config.views import View
from guess_solo.solo.discovery import IS_MAIN

if IS_MAIN:
    from solo.data import pretrain_dataloader as pipelines
else:
    from solo.utils import pretrain_dataloader as pipelines


def view_transform(augmentations: list[View]) -> Callable[[Image], list[Tensor]]:
    """A function from an image to all of its views."""
    return pipelines.FullTransformPipeline(
        [pipelines.NCropAugmentation(_one_view(view), view.num_crops) for view in augmentations]
    )


def _one_view(view: View) -> transforms.Compose:
    if IS_MAIN:
        steps = pipelines.build_transform_pipeline(
            "custom", DictConfig(view.model_dump())
        ).transforms
        steps[-1] = transforms.Normalize(view.mean, view.std)  # A ListConfig is slow.
    else:
        steps = _release_steps(view)
    heavy = transforms.RandAugment(view.rand_augment.num_ops, view.rand_augment.magnitude)
    steps.insert(1, transforms.RandomApply([heavy], view.rand_augment.prob))
    if not view.rrc.enabled:
        # Main keeps the aspect ratio here, which cannot be batched. The release always crops.
        resize = transforms.Resize(view.crop_size, transforms.InterpolationMode.BICUBIC)
        steps[:1] = [resize, transforms.CenterCrop(view.crop_size)]
    # Main leaves out the steps that never apply. Doing the same gives both versions equal views.
    return transforms.Compose([step for step in steps if getattr(step, "p", 1) > 0])


def _release_steps(view: View) -> list[Any]:
    jitter = view.color_jitter
    *steps, flip, to_tensor, normalise = pipelines.prepare_transform(
        "custom",
        crop_size=view.crop_size,
        min_scale=view.rrc.crop_min_scale,
        max_scale=view.rrc.crop_max_scale,
        color_jitter_prob=jitter.prob,
        brightness=jitter.brightness,
        contrast=jitter.contrast,
        saturation=jitter.saturation,
        hue=jitter.hue,
        gray_scale_prob=view.grayscale.prob,
        gaussian_prob=view.gaussian_blur.prob,
        solarization_prob=view.solarization.prob,
        horizontal_flip_prob=view.horizontal_flip.prob,
        mean=list(view.mean),
        std=list(view.std),
    ).transform.transforms
    return [*steps, transforms.RandomEqualize(view.equalization.prob), flip, to_tensor, normalise]
