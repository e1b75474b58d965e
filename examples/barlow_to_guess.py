"""Turns a plain Lightning Barlow Twins into GUESS, and votes two of each. It needs no solo-learn.

python -m examples.barlow_to_guess
"""

from typing import Any

import pytorch_lightning as pl  # Or: import lightning.pytorch as pl
import torch
from sklearn.datasets import load_digits
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from guess_solo.callbacks import AutoencoderPretraining
from guess_solo.evaluation import evaluate_ensemble
from guess_solo.losses import barlow_twins_loss, pseudo_whitening_loss

FEATURES, WIDTH = 128, 64


def create_backbone() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.Conv2d(16, 32, 3, stride=2, padding=1), nn.BatchNorm2d(32), nn.ReLU()),
        *(nn.AvgPool2d(2), nn.Flatten()),
    )


def augment(images: Tensor) -> Tensor:
    """Blank out some pixels, and add noise."""
    return images * (torch.rand_like(images) > 0.2) + 0.2 * torch.randn_like(images)


class BarlowTwins(pl.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.backbone = create_backbone()
        self.projector = nn.Linear(FEATURES, WIDTH)

    def on_after_batch_transfer(self, batch: Any, dataloader_idx: int) -> list[Tensor]:
        images, _ = batch
        return [augment(images), augment(images)]

    def training_step(self, views: list[Tensor]) -> Tensor:
        z_a, z_b = (self.projector(self.backbone(view)) for view in views)
        return barlow_twins_loss(z_a, z_b)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=3e-3)


class Guess(BarlowTwins):
    """Three changes: an autoencoder, the callback that pretrains it, and the loss."""

    def __init__(self) -> None:
        super().__init__()
        encoder = nn.Sequential(create_backbone(), nn.Linear(FEATURES, WIDTH))
        decoder = nn.Sequential(nn.Linear(WIDTH, 64), nn.Unflatten(1, (1, 8, 8)))
        self.autoencoder = nn.Sequential(encoder, decoder).requires_grad_(False)

    def configure_callbacks(self) -> list[pl.Callback]:
        return [AutoencoderPretraining(self.autoencoder, epochs=5)]

    def training_step(self, views: list[Tensor]) -> Tensor:
        z_a, z_b = (self.projector(self.backbone(view)) for view in views)
        h_a, h_b = (self.autoencoder[0](view) for view in views)
        return pseudo_whitening_loss(z_a, z_b, h_a, h_b)


def train(kind: type[BarlowTwins], seed: int, images: TensorDataset) -> nn.Module:
    pl.seed_everything(seed)
    module = kind()
    trainer = pl.Trainer(max_epochs=10, devices=1, logger=False, enable_checkpointing=False)
    trainer.fit(module, DataLoader(images, batch_size=100, shuffle=True))
    return module.backbone


if __name__ == "__main__":
    digits = load_digits()
    pixels, labels = torch.tensor(digits.images / 16).float()[:, None], torch.tensor(digits.target)
    known = TensorDataset(pixels[:1200], labels[:1200])
    held_out = TensorDataset(pixels[1200:], labels[1200:])

    scores = {}
    for kind in (BarlowTwins, Guess):
        backbones = [train(kind, seed, known) for seed in (1, 2)]
        scores[kind.__name__] = evaluate_ensemble(
            backbones, DataLoader(known, 200), DataLoader(held_out, 200), probe_epochs=100
        )
    for name, score in scores.items():
        print(f"{name}: linear {score['linear']['vote']:.1f}%, kNN {score['knn']['vote']:.1f}%")
