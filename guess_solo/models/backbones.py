"""Networks from images to feature vectors. timm is slow to load, so it waits for its first use."""

from typing import Any, Literal

import torch
import torchvision
from torch import Tensor, nn

from guess_solo.errors import InputError, suggest
from guess_solo.models.sizes import Shape, Size, sides

Stem = Literal["standard", "small", "solo"]

RESNETS = ("resnet18", "resnet34", "resnet50", "resnet101", "resnet152")
LARGEST_SMALL_IMAGE = 64
SIZED_FAMILIES = ("vit", "swin")
"""Their constructors take `img_size`."""


def conv_block(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


class NarrowNet(nn.Module):
    """Four convolutions, from `width` to 8 x `width` channels: small enough to train on a CPU."""

    def __init__(self, width: int = 32, channels: int = 3) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            conv_block(channels, width, stride=2),
            conv_block(width, 2 * width, stride=2),
            conv_block(2 * width, 4 * width, stride=2),
            conv_block(4 * width, 8 * width),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images).mean(dim=(2, 3))


def stem_for(size: Size) -> Stem:
    return "small" if max(sides(size)) <= LARGEST_SMALL_IMAGE else "standard"


def create_backbone(
    name: str, size: Size, stem: Stem, channels: int = 3, **kwargs: Any
) -> nn.Module:
    """Build `narrow`, one of torchvision's ResNets, or else the timm model of that name."""
    if name == "narrow":
        return NarrowNet(channels=channels, **kwargs)
    if name in RESNETS:
        return _resnet(name, stem, channels, **kwargs)
    import timm

    if not timm.is_model(name):
        hint = suggest(name, ["narrow", *timm.list_models()])
        raise InputError(f"backbone.name={name} is not narrow, a ResNet or a timm model.{hint}")
    return timm.create_model(name, **timm_arguments(name, size, channels) | kwargs)


def timm_arguments(name: str, size: Size, channels: int) -> dict[str, Any]:
    import timm

    is_fixed = timm.models.get_pretrained_cfg_value(name, "fixed_input_size")
    sized = {"img_size": size} if is_fixed or name.startswith(SIZED_FAMILIES) else {}
    return {"num_classes": 0} | sized | ({} if channels == 3 else {"in_chans": channels})


def pretrained_settings(name: str) -> Any:
    """What timm knows of its weights of this name, such as their `mean` and `std`."""
    import timm

    if not timm.is_model_pretrained(name):
        hint = suggest(name, timm.list_pretrained() if "." in name else timm.list_models())
        raise InputError(f"timm has no weights for {name}.{hint}")
    return timm.get_pretrained_cfg(name)


def _resnet(name: str, stem: Stem, channels: int, **kwargs: Any) -> nn.Module:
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
