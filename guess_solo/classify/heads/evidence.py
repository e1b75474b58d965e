"""Heat maps: what each patch of an image adds to the score of the answer."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from guess_solo.classify.heads.anomalies import as_map
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.evaluation.protocols import Linear
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import with_grids
from guess_solo.models.small import TexturedNet
from guess_solo.models.teachers import Refitted, Resized, combine, grids_of, parts_of

Terms = Callable[[Tensor], Sequence[Tensor]]
"""From a score to what each patch adds to it, as 1 x H x W for each grid."""


class Evidence(nn.Module):
    """Gives each image's map as a row. `head` is fitted on the features of these `networks`."""

    def __init__(self, networks: Sequence[nn.Module], head: Head) -> None:
        super().__init__()
        assert head.fitted
        self.networks, self.is_multilabel = nn.ModuleList(networks), head.is_multilabel
        self.linear = nn.ParameterList(nn.Parameter(values, False) for values in head.fitted)

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self._map(image).flatten(1) for image in images.split(1)])

    @torch.enable_grad()
    def _map(self, image: Tensor) -> Tensor:
        traces = [[_trace(part, image) for part in parts_of(network)] for network in self.networks]
        blocks = [
            combine(network, [features for features, _ in parts])
            for network, parts in zip(self.networks, traces, strict=True)
        ]
        logits = Linear(*self.linear)(torch.stack(blocks))
        chosen = Answers.of(logits.detach().cpu(), self.is_multilabel).chosen.to(logits.device)
        leads = logits if self.is_multilabel else logits - logits.mean(dim=2, keepdim=True)
        score = (leads * chosen).sum()
        grids = [grid for parts in traces for _, terms in parts for grid in terms(score)]
        return torch.stack([as_map(grid * grid.numel()) for grid in grids]).sum(dim=0).detach()


def _trace(part: nn.Module, image: Tensor) -> tuple[Tensor, Terms]:
    """A network's features of one image, and a function from a score to its patches' terms."""
    if isinstance(part, Described):
        with torch.no_grad():
            grids = with_grids(part.network, image)
        presence = [torch.ones_like(grid[:, 0]).float().requires_grad_() for grid in grids[1:]]
        return part.describe(grids, presence), lambda score: _slopes(score, presence)

    features, _, last = grids_of(part, image.clone().requires_grad_())
    with torch.no_grad():  # A blank image shows what comes from a patch's place alone.
        changes = last - grids_of(part, image.mean(dim=(2, 3), keepdim=True).expand_as(image)).last

    def terms(score: Tensor) -> list[Tensor]:
        own, slopes = _slopes(score, [features, last])
        if slopes is None:  # A class token is no sum of patches, but it shares their space.
            slopes = own[:, : last.shape[1], None, None] / last[0, 0].numel()
        return [(slopes * changes).sum(dim=1).float(), *_texture_terms(part, image, own)]

    return features.float(), terms


def _texture_terms(part: nn.Module, image: Tensor, slopes: Tensor) -> Sequence[Tensor]:
    """What each patch adds through a `TexturedNet`'s texture. `slopes` are of all features."""
    network = part
    if isinstance(part, Refitted | Resized):
        network, image = part.network, part.inputs(image)
    if not isinstance(network, TexturedNet):
        return []
    presence = torch.ones_like(image[:, 0, 2:, 2:]).float().requires_grad_()
    texture = network.texture(image, presence)
    return _slopes((texture * slopes[:, -texture.shape[1] :]).sum(), [presence])


def _slopes(score: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    return torch.autograd.grad(score, inputs, retain_graph=True, allow_unused=True)
