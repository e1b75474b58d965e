"""Heat maps by gradient attribution: what each patch of an image adds to the answer's logit."""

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

Attribute = Callable[[Tensor], Sequence[Tensor]]
"""From a score to what each patch adds to it, as 1 x H x W for each grid."""


class HeatMaps(nn.Module):
    """Gives each image's flattened heat map. `head` is fitted on these `networks`' features."""

    def __init__(self, networks: Sequence[nn.Module], head: Head) -> None:
        super().__init__()
        assert head.fitted
        self.networks = nn.ModuleList(networks)
        self.is_multilabel = head.is_multilabel
        self.linear = nn.ParameterList(
            nn.Parameter(values, requires_grad=False) for values in head.fitted
        )

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([self._map(image).flatten(1) for image in images.split(1)])

    @torch.enable_grad()
    def _map(self, image: Tensor) -> Tensor:
        blocks, attributers = [], []
        for network in self.networks:
            traces = [_trace(part, image) for part in parts_of(network)]
            blocks.append(combine(network, [features for features, _ in traces]))
            attributers += [attribute for _, attribute in traces]
        logits = Linear(*self.linear)(torch.stack(blocks))
        chosen = Answers.of(logits.detach().cpu(), self.is_multilabel).chosen.to(logits.device)
        centred = logits if self.is_multilabel else logits - logits.mean(dim=2, keepdim=True)
        score = (centred * chosen).sum()
        grids = [grid for attribute in attributers for grid in attribute(score)]
        return torch.stack([as_map(grid * grid.numel()) for grid in grids]).sum(dim=0).detach()


def _trace(part: nn.Module, image: Tensor) -> tuple[Tensor, Attribute]:
    """A network's features of one image, and a function that attributes a score to its patches."""
    if isinstance(part, Described):
        with torch.no_grad():
            grids = with_grids(part.network, image)
        presence = [torch.ones_like(grid[:, 0]).float().requires_grad_() for grid in grids[1:]]
        return part.describe(grids, presence), lambda score: _gradients(score, presence)

    features, _, last = grids_of(part, image.clone().requires_grad_())
    with torch.no_grad():  # A blank image shows what comes from a patch's place alone.
        blank = image.mean(dim=(2, 3), keepdim=True).expand_as(image)
        changes = last - grids_of(part, blank).last

    def attribute(score: Tensor) -> list[Tensor]:
        feature_gradient, gradient = _gradients(score, [features, last])
        if gradient is None:  # A class token is no sum of patches, but it shares their space.
            gradient = feature_gradient[:, : last.shape[1], None, None] / last[0, 0].numel()
        attribution = (gradient * changes).sum(dim=1).float()
        return [attribution, *_texture_attributions(part, image, feature_gradient)]

    return features.float(), attribute


def _texture_attributions(part: nn.Module, image: Tensor, gradient: Tensor) -> Sequence[Tensor]:
    """What each patch adds through a `TexturedNet`'s texture. `gradient` is of all features."""
    network = part
    if isinstance(part, Refitted | Resized):
        network, image = part.network, part.inputs(image)
    if not isinstance(network, TexturedNet):
        return []
    presence = torch.ones_like(image[:, 0, 2:, 2:]).float().requires_grad_()
    texture = network.texture(image, presence)
    return _gradients((texture * gradient[:, -texture.shape[1] :]).sum(), [presence])


def _gradients(score: Tensor, inputs: list[Tensor]) -> Sequence[Tensor]:
    return torch.autograd.grad(score, inputs, retain_graph=True, allow_unused=True)
