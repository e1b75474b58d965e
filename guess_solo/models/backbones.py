"""Networks from images to feature vectors. The libraries load slowly, so only on first use."""

from typing import Any, Literal

import torch
from torch import nn

from guess_solo.errors import InputError, suggest
from guess_solo.models.sizes import Shape, Size, sides
from guess_solo.models.small import NarrowNet, ShallowNet, TexturedNet

Stem = Literal["standard", "small", "solo"]

OURS: dict[str, type[nn.Module]] = {
    "narrow": NarrowNet,
    "shallow": ShallowNet,
    "textured": TexturedNet,
}
LEARNT_PARTS = {"textured": "shallow"}
"""What is trained in a backbone's place: one with the same weights, and fewer features."""
RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
LARGEST_SMALL_IMAGE = 64
SIZED_FAMILIES = ("vit", "swin")
"""Their constructors take `img_size`."""


def stem_for(size: Size) -> Stem:
    return "small" if max(sides(size)) <= LARGEST_SMALL_IMAGE else "standard"


def create_backbone(
    name: str, size: Size, stem: Stem, channels: int = 3, **kwargs: Any
) -> nn.Module:
    """Build one of `OURS`, one of torchvision's ResNets, or else the timm model of that name."""
    if name in OURS:
        return OURS[name](channels=channels, **kwargs)
    if name in RESNETS:
        return _resnet(name, stem, channels, **kwargs)
    import timm

    if not timm.is_model(name):
        hint = suggest(name, [*OURS, *timm.list_models()])
        raise InputError(f"backbone.name={name} is not ours, a ResNet or a timm model.{hint}")
    return timm.create_model(name, **timm_arguments(name, size, channels) | kwargs)


def timm_arguments(name: str, size: Size, channels: int) -> dict[str, Any]:
    import timm

    is_fixed = timm.models.get_pretrained_cfg_value(name, "fixed_input_size")
    native = timm.models.get_pretrained_cfg_value(name, "input_size") or ()
    # Some, such as Hiera, take no single number. Their own size needs none.
    is_other = is_fixed and tuple(native[1:]) != sides(size)
    sized = {"img_size": size} if is_other or name.startswith(SIZED_FAMILIES) else {}
    return {"num_classes": 0} | sized | ({} if channels == 3 else {"in_chans": channels})


def has_timm_weights(name: str) -> bool:
    import timm

    return timm.is_model_pretrained(name)


def pretrained_settings(name: str) -> Any:
    """What timm knows of its weights of this name, such as their `mean` and `std`."""
    import timm

    if not has_timm_weights(name):
        hint = suggest(name, timm.list_pretrained() if "." in name else timm.list_models())
        raise InputError(f"timm has no weights for {name}.{hint}")
    return timm.get_pretrained_cfg(name)


def _resnet(name: str, stem: Stem, channels: int, **kwargs: Any) -> nn.Module:
    import torchvision

    resnet = torchvision.models.get_model(name, **kwargs)
    resnet.fc = nn.Identity()
    if stem != "standard":
        # solo-learn pads its CIFAR stem by 2. The weights fit either way, but the features differ.
        resnet.conv1 = nn.Conv2d(channels, 64, 3, padding=2 if stem == "solo" else 1, bias=False)
        resnet.maxpool = nn.Identity()
    elif channels != resnet.conv1.in_channels:
        resnet.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return resnet


@torch.no_grad()
def count_features(backbone: nn.Module, shape: Shape) -> int:
    """Measure the output's width, which for some timm models is not their `num_features`."""
    training = backbone.training
    features = backbone.eval()(torch.zeros(1, *shape))
    backbone.train(training)
    return features.shape[1]
