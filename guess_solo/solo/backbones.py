"""Builds the backbone that a config names: one of ours, of timm's or of solo-learn's."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

from torch import nn

from guess_solo.config.schema import Config
from guess_solo.errors import InputError
from guess_solo.models.backbones import (
    LEARNT_PARTS,
    OURS,
    RESNETS,
    SIZED_FAMILIES,
    Stem,
    count_features,
    create_backbone,
    stem_for,
)
from guess_solo.models.sizes import Shape, Size, sides

FOR_SEVERAL_SIZES = {
    ("vit", "deit", "eva"): {"dynamic_img_size": True, "dynamic_img_pad": True},
    ("swin",): {"strict_img_size": False},
}
"""What families that are built for one size need to take small views too. No weight changes."""

CIFAR = ("cifar10", "cifar100")
"""The data sets on which solo-learn gives a ResNet its small stem."""


def solo_learns_stem(dataset: str | None) -> Stem:
    return "solo" if dataset in CIFAR else "standard"


def has_other_heads(name: str, method: str) -> bool:
    """Whether solo-learn gives this ViT more attention heads, which no weight's shape shows."""
    return name in ("vit_tiny", "vit_small") and method in ("mae", "mocov3")


@dataclass(frozen=True)
class Architecture:
    """A backbone without its weights."""

    name: str
    size: Size
    stem: Stem = "standard"
    channels: int = 3
    kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    method: str = ""
    """The method's name, since solo-learn has ViTs of their own for MAE and MoCo v3."""
    small_sizes: tuple[Size, ...] = ()

    @classmethod
    def of(cls, config: Config | Mapping[str, Any]) -> Self:
        """From a config of ours, or the values that solo-learn's script or a checkpoint holds."""
        values = config.model_dump() if isinstance(config, Config) else config
        backbone, data = values["backbone"], values.get("data", {})
        size, *others = (_size(view["crop_size"]) for view in values["augmentations"])
        usual = "solo" if data.get("dataset") in CIFAR else stem_for(size)
        return cls(
            backbone["name"],
            size,
            backbone.get("stem") or usual,
            data.get("channels", 3),
            backbone.get("kwargs") or {},
            values.get("method", ""),
            small_sizes=tuple(other for other in others if other != size),
        )

    @property
    def shape(self) -> Shape:
        return self.channels, *sides(self.size)

    def is_of(self, method: str) -> bool:
        """Whether it is built as solo-learn's main branch builds it for this method."""
        from guess_solo.solo.discovery import IS_MAIN

        return IS_MAIN and self.method == method

    def learnt_part(self) -> Self:
        return replace(self, name=LEARNT_PARTS.get(self.name, self.name))

    def build(self, **more: Any) -> nn.Module:
        """A freshly initialised backbone whose `num_features` is the width of its output."""
        kwargs = dict(self.kwargs)
        for families, settings in FOR_SEVERAL_SIZES.items():
            if self.small_sizes and self.name.startswith(families):
                kwargs = settings | kwargs
        if self.name.startswith(SIZED_FAMILIES):
            kwargs.setdefault("img_size", self.size)
        ours = partial(create_backbone, self.name, self.size, self.stem, self.channels)
        try:
            backbone = (self._solo_learns() or ours)(**kwargs, **more)
            backbone.num_features = count_features(backbone, self.shape)  # type: ignore[assignment]
            for size in self.small_sizes:
                count_features(backbone, (self.channels, *sides(size)))
        except (TypeError, RuntimeError, AssertionError) as error:
            raise InputError(
                f"Cannot build {self.name} for {self.size} px images with "
                f"backbone.kwargs={kwargs}: {error}"
            ) from error
        return backbone

    def _solo_learns(self) -> Callable[..., nn.Module] | None:
        if self.name in (*OURS, *RESNETS) or "." in self.name:  # Only timm's names have a tag.
            return None
        from guess_solo.solo.discovery import IS_MAIN, solo

        base, channels = solo.methods.BaseMethod, {"in_chans": self.channels}
        if self.name not in (base._BACKBONES if IS_MAIN else base._SUPPORTED_ENCODERS):
            return None
        if IS_MAIN:
            create = partial(base._BACKBONES[self.name], self.method)
        else:
            create = getattr(solo.utils.backbones, self.name)
        return create if self.channels == 3 else partial(create, **channels)


def _size(size: Any) -> Size:
    return size if isinstance(size, int) else (size[0], size[1])
