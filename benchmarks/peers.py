"""Barlow Twins as solo-learn and lightly train it, on our backbone and with our settings."""

import importlib
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from lightly.loss import BarlowTwinsLoss
from lightly.models.modules import BarlowTwinsProjectionHead
from lightly.transforms import SimCLRTransform
from torch import Tensor
from torch.utils.data import DataLoader, Dataset
from torchmetrics import Metric

from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.methods.registry import method_class
from guess_solo.models.sizes import sides
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.baselines import METHODS
from guess_solo.solo.lightning import pl
from guess_solo.solo.transforms import pipelines, view_transform
from guess_solo.training.block import block_config

solo_loss = importlib.import_module("solo.losses.barlow").barlow_loss_func


class Transformed(Dataset):
    """One transform call an image, as torchvision's CIFAR-10 makes."""

    def __init__(self, images: ImageSet, transform: Callable[..., Any]) -> None:
        self.images, self.transform = images, transform

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> tuple[int, list[Tensor], int]:
        return index, self.transform(self.images.picture(index)), int(self.images.labels[index])


def solo_loader(cfg: Config, images: ImageSet) -> DataLoader:
    transform = view_transform(cfg.augmentations)
    dataset = Transformed(images, transform)
    return pipelines.prepare_dataloader(dataset, cfg.optimizer.batch_size, cfg.data.num_workers)


def solo_method(cfg: Config, num_classes: int) -> Any:
    """Its own step, loss and unfused Adam, within the adapter that lets it run."""
    step = {"training_step": METHODS["barlow_twins"].training_step}
    stock = type("Stock", (method_class("barlow_twins"),), step)
    settings = block_config(cfg, 0, num_classes)
    settings.optimizer.kwargs.fused = None
    return stock(settings).to(memory_format=torch.channels_last)


def solo_knn(k: int) -> Any:
    """Its classifier, less an argument that torchmetrics no longer takes."""
    original = Metric.__init__
    with mock.patch.object(Metric, "__init__", lambda self, **_: original(self)):
        return importlib.import_module("solo.utils.knn").WeightedKNNClassifier(k)


def lightly_loader(cfg: Config, images: ImageSet) -> DataLoader:
    [view] = cfg.augmentations
    jitter = view.color_jitter
    transform = SimCLRTransform(
        sides(view.crop_size)[0],
        cj_prob=jitter.prob,
        cj_bright=jitter.brightness,
        cj_contrast=jitter.contrast,
        cj_sat=jitter.saturation,
        cj_hue=jitter.hue,
        min_scale=view.rrc.crop_min_scale,
        random_gray_scale=view.grayscale.prob,
        gaussian_blur=view.gaussian_blur.prob,
        hf_prob=view.horizontal_flip.prob or 0,
    )
    return DataLoader(
        Transformed(images, transform),
        cfg.optimizer.batch_size,
        shuffle=True,
        num_workers=cfg.data.num_workers,
        pin_memory=True,
        drop_last=True,
    )


class LightlyMethod(pl.LightningModule):
    """lightly's head and loss. It has no online probe to pay for."""

    def __init__(self, cfg: Config, num_classes: int) -> None:
        super().__init__()
        self.cfg = block_config(cfg, 0, num_classes)
        self.last_target = self.last_projections = None
        kwargs = cfg.method_kwargs
        self.backbone: Any = Architecture.of(cfg).build()
        widths = (self.backbone.num_features, kwargs["proj_hidden_dim"], kwargs["proj_output_dim"])
        self.projector = BarlowTwinsProjectionHead(*widths)
        self.loss = BarlowTwinsLoss(kwargs["lamb"])
        self.to(memory_format=torch.channels_last)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        features = [self.backbone(view) for view in batch[1]]
        self.last_features = features[0].detach()  # For the monitors of the trainer that all share.
        return self.loss(*map(self.projector, features))

    def configure_optimizers(self) -> torch.optim.Optimizer:
        settings = self.cfg.optimizer
        return torch.optim.Adam(self.parameters(), settings.lr, weight_decay=settings.weight_decay)
