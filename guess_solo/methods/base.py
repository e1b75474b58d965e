"""What our methods share: checked options and views, and for most of them a projector."""

from typing import Any, ClassVar, NamedTuple

from omegaconf import DictConfig
from torch import Tensor

from guess_solo.host.backbones import plain
from guess_solo.host.method import BaseMethod
from guess_solo.losses.whitening import Terms
from guess_solo.methods.options import without_other_methods_keys
from guess_solo.models.projector import create_projector
from guess_solo.options import Options


class Loss(NamedTuple):
    total: Tensor
    terms: Terms
    reconstruction: Tensor | None = None


class CheckedMethod(BaseMethod):
    options_class: ClassVar[type[Options]]
    options: Any

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.require_views()
        self.options = self.read_options(cfg.method, plain(cfg, "method_kwargs"))
        cfg.method_kwargs = self.options.model_dump()

    @classmethod
    def read_options(cls, name: str, values: dict[str, Any]) -> Options:
        values = without_other_methods_keys(name, values, cls.options_class.model_fields)
        return cls.options_class.parse(values, "method_kwargs")


class ProjectorMethod(CheckedMethod):
    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        widths = self.options.proj_hidden_dim, self.options.proj_output_dim
        depth = getattr(self.options, "proj_layers", 3)
        self.projector = create_projector(self.features_dim, *widths, depth)

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        projector = {"name": "projector", "params": self.projector.parameters()}
        return [*super().learnable_params, projector]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        out = super().forward(images)
        return out | {"z": self.projector(out["feats"])}


class CorrelationMethod(ProjectorMethod):
    """A method whose loss is a function of two views and of their projections."""

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super().training_step(batch, batch_idx)
        _, views, _ = batch
        total, terms, reconstruction = self.self_supervised_loss(*views, *out["z"])
        loss = self.options.scale_loss * total

        self.last_target = None if terms.target is None else terms.target.detach()
        self.log_terms(ssl_loss=loss, invariance=terms.invariance, redundancy=terms.redundancy)
        if reconstruction is not None:
            self.log_terms(reconstruction=reconstruction)
        return loss + out["loss"]  # The online probe's loss, which does not reach the backbone.

    def self_supervised_loss(self, x_a: Tensor, x_b: Tensor, z_a: Tensor, z_b: Tensor) -> Loss:
        raise NotImplementedError
