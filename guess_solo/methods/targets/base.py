"""The interface of every target."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn

from guess_solo.config import section
from guess_solo.errors import InputError
from guess_solo.losses.correlation import Correlation
from guess_solo.losses.whitening import correlation_of
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import TRAINED, Cost, forward_flops


class Setup(NamedTuple):
    """What a target is built from."""

    architecture: Architecture
    width: int
    options: Any
    config: Mapping[str, Any] = {}
    """The block's whole config."""


class Target(nn.Module):
    """Describes each view by `width` features, whose correlations a method is drawn towards.

    Subclasses give `forward`. They stay as they are built, unless they set `learns`.
    """

    class Options(section.Options):
        """The `method_kwargs.target_kwargs`."""

    learns = False
    """Whether it trains with the method, on the loss that `encode` gives."""
    stored_as: ClassVar[str] = "target"
    """The start of its keys in a checkpoint."""

    def __init__(self, setup: Setup) -> None:
        super().__init__()
        self.width, self.options, self.shape = setup.width, setup.options, setup.architecture.shape

    def forward(self, view: Tensor) -> Tensor:
        """N x `width` features of N normalised images."""
        raise InputError(f"{type(self).__name__} must define forward(self, view).")

    def encode(self, view: Tensor, which: int = 0) -> tuple[Tensor, Tensor]:
        """The features of a batch's view number `which`, and the target's own loss on it."""
        return self(view), view.new_zeros(())

    def features(
        self, views: Sequence[Tensor], indices: Tensor | None = None
    ) -> tuple[Sequence[Tensor], Tensor]:
        """Each view's features, and the target's own loss. With `indices`, any width will do."""
        with torch.set_grad_enabled(self.learns and torch.is_grad_enabled()):
            features, losses = zip(*map(self.encode, views, range(len(views))), strict=True)
        return features, torch.stack(losses).sum()

    def correlation(
        self, views: Sequence[Tensor], coupled: bool = False
    ) -> tuple[Correlation | Tensor, Tensor]:
        """T, between two views or within one, and the target's own loss.

        Gradients pass through T only if it is `coupled`.
        """
        features, loss = self.features(views)
        if (shape := tuple(features[0].shape)) != (len(views[0]), self.width):
            raise InputError(
                f"{type(self).__name__} gave {shape} features for {len(views[0])} images, but must "
                f"give method_kwargs.proj_output_dim={self.width} for each."
            )
        matrix = correlation_of(*(vectors if coupled else vectors.detach() for vectors in features))
        return matrix, loss

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self.learns)

    def cost(self, views: int) -> Cost:
        """The cost of describing this many views of one image."""
        device = next(self.parameters(), torch.empty(0)).device
        once = forward_flops(self.encode, self.shape, device)
        return Cost(views * once * (TRAINED if self.learns else 1))

    def callbacks(self) -> list[pl.Callback]:
        return []

    def backbones(self) -> Iterable[nn.Module]:
        return []

    def reconstruct(self, images: Tensor) -> Tensor | None:
        return None
