"""The base of our methods and of yours: a backbone, an online probe, and a loss to fill in."""

import logging
import math
from collections.abc import Collection, Iterable, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from guess_solo.callbacks import AutoencoderPretraining
from guess_solo.config import section
from guess_solo.config.schedule import PAPER_EPOCHS
from guess_solo.config.schema import Optimizer
from guess_solo.errors import InputError
from guess_solo.losses.correlation import Correlation
from guess_solo.losses.whitening import Terms, correlation_of
from guess_solo.methods.targets.base import Target
from guess_solo.solo.baselines import METHODS
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import TRAINED, BlockModule, Cost, forward_flops, plain, solo_config

AUTOENCODER_EPOCHS = "ae_pretrain_epochs"


class Step(NamedTuple):
    """A batch, and what the networks made of it. Each list has an entry for each view."""

    views: list[Tensor]
    features: list[Tensor]
    projections: list[Tensor]
    """The projector's outputs or, without a projector, the features again."""
    indices: Tensor
    """The images' indices or, with orbits, the orbits'."""
    labels: Tensor
    """Each image's class, or -1 for none. A method whose loss reads them sets `uses_labels`."""


class Method(BlockModule):
    """Subclasses give `loss`. Any module that they add is trained with the rest."""

    class Options(section.Options):
        """The `method_kwargs`. A method whose options derive from these has a projector."""

        proj_hidden_dim: PositiveInt = 1024
        proj_output_dim: PositiveInt = 1024

    min_views: ClassVar[int] = 2
    max_views: ClassVar[int | None] = 2
    takes_small_views: ClassVar[bool] = False
    has_protocol_projector: ClassVar[bool] = True
    projector_layers = 3
    options: Any

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        # solo-learn's constructor differs between its versions, and knows only its own backbones.
        pl.LightningModule.__init__(self)
        solo = solo_config(cfg)
        name, given = solo.get("method", type(self).__name__), plain(solo, "method_kwargs")
        given = with_autoencoder_epochs(given, type(self), solo.get("max_epochs"))
        solo.method_kwargs = values = self.read_options(
            name, without_idle_keys(name, given, type(self))
        )
        self.options = self.Options.parse(values, "method_kwargs")
        self.start(solo)
        self._set_solo_learns_attributes()
        self.projector: nn.Module = nn.Identity()
        if isinstance(self.options, Method.Options):
            widths = self.options.proj_hidden_dim, self.options.proj_output_dim
            self.projector = create_projector(self.features_dim, *widths, self.projector_layers)
        self._terms: dict[str, Tensor] = {}
        self._compared: dict[str, Correlation | Tensor] = {}

    def loss(self, step: Step) -> Tensor | dict[str, Tensor]:
        """The loss, or its terms by name, which are logged and added up."""
        raise InputError(f"{type(self).__name__} must define loss(self, step).")

    def note(self, terms: Terms | None = None, /, **others: Tensor) -> None:
        """Log these with the step, without adding them to the loss."""
        if terms:
            self._terms |= {"invariance": terms.invariance, "redundancy": terms.redundancy}
            self._compared = {"C": terms.c.detach()}
            if terms.target is not None:
                self.last_target = self._compared["T"] = terms.target.detach()
        self._terms |= others

    def after_pretraining(self, batches: Iterable[list[Tensor]]) -> None:
        """Called once a target is pretrained, on every rank, with a pass over the views."""

    # The steps.

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        if not self.no_channel_last:
            images = images.to(memory_format=torch.channels_last)
        features = self.backbone(images)
        logits = self.classifier(features.detach())
        return {"logits": logits, "feats": features, "z": self.projector(features)}

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        indices, views, labels = self._unpack(batch)
        outs = [self(view) for view in views[: self.num_crops]]
        features, projections = ([out[key] for out in outs] for key in ("feats", "z"))
        self.last_features, self._terms = features[0].detach(), {}
        if isinstance(self.options, Method.Options):
            self.last_projections = projections[0].detach()

        loss = self.loss(Step(views, features, projections, indices, labels))
        if isinstance(loss, Mapping):
            self._terms |= loss
            loss = torch.stack(list(loss.values())).sum()
        if not isinstance(loss, Tensor) or loss.ndim:
            raise InputError("loss must return a tensor of one value, or a dict of such tensors.")
        probe = score_probe([out["logits"] for out in outs[: self.num_large_crops]], labels)
        self.log_terms(**self._terms | probe | {"ssl_loss": loss})
        return loss + probe["class_loss"]  # The online probe's does not reach the backbone.

    def _unpack(self, batch: Any) -> tuple[Tensor, list[Tensor], Tensor]:
        count = self.num_crops + self.needs_canonical
        if isinstance(batch, Tensor) or len(batch) != 3 or len(batch[1]) != count:
            raise InputError(f"A batch must be (indices, a list of {count} views, labels).")
        return batch[0], list(batch[1]), batch[2]

    def validation_step(self, batch: Any, batch_idx: int, *_: Any) -> None:
        images, labels = batch
        loss, *accuracies = score_probe([self(images)["logits"]], labels).values()
        scores = dict(zip(("val_loss", "val_acc1", "val_acc5"), (loss, *accuracies), strict=True))
        self.log_dict(scores, batch_size=len(labels), sync_dist=True)

    def on_validation_epoch_end(self) -> None:
        """Lightning averages the steps, so solo-learn's own way is switched off."""

    validation_epoch_end = None

    # What it declares.

    @classmethod
    def option_keys(cls) -> Collection[str]:
        return cls.Options.model_fields

    @classmethod
    def read_options(cls, name: str, values: dict[str, Any]) -> dict[str, Any]:
        if not issubclass(cls.Options, section.Options):
            raise InputError(f"{cls.__name__}.Options must derive from Method.Options.")
        return cls.Options.parse(values, "method_kwargs").model_dump(mode="json")

    def targets(self) -> list[Target]:
        return [child for child in self.children() if isinstance(child, Target)]

    @property
    def learnable_params(self) -> list[dict[str, Any]]:
        groups: dict[str, dict[str, Any]] = {}
        for key, parameter in self.named_parameters():
            if parameter.requires_grad:
                name = key.partition(".")[0]
                groups.setdefault(name, {"name": name, "params": []})["params"].append(parameter)
        groups["classifier"] |= {"lr": self.classifier_lr, "weight_decay": 0}
        return list(groups.values())

    def configure_callbacks(self) -> list[pl.Callback]:
        ours = [callback for target in self.targets() for callback in target.callbacks()]
        return [*self._users_pretraining(ours), *ours]

    def _users_pretraining(self, ours: list[pl.Callback]) -> list[pl.Callback]:
        """The trainer's callbacks for other autoencoders, which Lightning would replace by ours."""
        our_autoencoders = [
            callback.autoencoder
            for callback in ours
            if isinstance(callback, AutoencoderPretraining)
        ]
        if not our_autoencoders or self._trainer is None:
            return []
        return [
            callback
            for callback in self._trainer.callbacks
            if type(callback) is AutoencoderPretraining
            and callback.autoencoder not in our_autoencoders
        ]

    def backbones(self) -> Iterable[nn.Module]:
        return [self.backbone, *(net for target in self.targets() for net in target.backbones())]

    def cost_with(self, head: nn.Module) -> Cost:
        """The cost of `forward`, and of a further module trained on each view's features."""
        more = TRAINED * self.num_crops * forward_flops(head, (self.features_dim,), self.device)
        return Cost(BlockModule.cost(self).each_epoch + more)

    def reconstruct(self, images: Tensor) -> Tensor | None:
        outputs = (target.reconstruct(images) for target in self.targets())
        return next((output for output in outputs if output is not None), None)

    def correlations(self, views: list[Tensor]) -> dict[str, Correlation | Tensor]:
        if not isinstance(self.options, Method.Options):
            return {}
        features = [self.backbone(view) for view in views[:2]]
        projections = [self.projector(vectors) for vectors in features]
        indices = torch.arange(len(views[0]))
        self.loss(Step(views[:2], features, projections, indices, torch.full_like(indices, -1)))
        return self._compared or {"C": correlation_of(*projections)}

    def _set_solo_learns_attributes(self) -> None:
        cfg, given = self.cfg, plain(self.cfg, "optimizer")
        known = {key: given[key] for key in Optimizer.model_fields if key in given}
        settings, steps = Optimizer.parse(known, "optimizer"), cfg.accumulate_grad_batches
        self.optimizer, self.batch_size = settings.name, settings.batch_size
        self.lr, self.classifier_lr = settings.lr * steps, settings.classifier_lr * steps
        self.weight_decay, self.max_epochs = settings.weight_decay, cfg.get("max_epochs")
        self.num_large_crops = cfg.data.num_large_crops
        self.num_small_crops = cfg.data.num_small_crops
        self.num_crops, self.num_classes = len(self.view_shapes), cfg.data.num_classes
        self.no_channel_last = cfg.performance.disable_channel_last


def create_projector(features: int, hidden: int, outputs: int, depth: int = 3) -> nn.Sequential:
    """A projector in which all layers but the last have BatchNorm and ReLU, as in Barlow Twins."""
    layers: list[nn.Module] = []
    for _ in range(depth - 1):
        layers += [nn.Linear(features, hidden), nn.BatchNorm1d(hidden), nn.ReLU(inplace=True)]
        features = hidden
    return nn.Sequential(*layers, nn.Linear(features, outputs))


def score_probe(logits: list[Tensor], labels: Tensor) -> dict[str, Tensor]:
    """The online probe's loss and accuracies in percent, over the views. A label of -1 is none."""
    losses = [F.cross_entropy(view, labels, ignore_index=-1) for view in logits]
    # Without a label in the batch, the mean is 0 / 0.
    loss = torch.where((labels >= 0).any(), torch.stack(losses).sum() / len(losses), 0)
    best = torch.stack(logits).detach().topk(min(5, logits[0].shape[1])).indices
    hits = 100 * (best == labels[:, None]).float().mean(dim=(0, 1))
    return {"class_loss": loss, "acc1": hits[0], "acc5": hits.sum()}


log = logging.getLogger(__name__)


def with_autoencoder_epochs(
    values: Mapping[str, Any], method: type[BlockModule], max_epochs: int | None
) -> dict[str, Any]:
    """`method_kwargs` with an open `ae_pretrain_epochs` filled in.

    The default belongs to the paper's 1000 epochs, and a shorter run gets its share of it.
    """
    usual = usual_autoencoder_epochs(method)
    if usual is None or values.get(AUTOENCODER_EPOCHS) is not None:
        return dict(values)
    if max_epochs is not None and 0 < max_epochs < PAPER_EPOCHS:
        return {**values, AUTOENCODER_EPOCHS: math.ceil(usual * max_epochs / PAPER_EPOCHS)}
    return {**values, AUTOENCODER_EPOCHS: usual}


def usual_autoencoder_epochs(method: type[BlockModule]) -> int | None:
    """The default of a method's `ae_pretrain_epochs`, if it has that option."""
    if AUTOENCODER_EPOCHS not in (method.option_keys() or ()):
        return None
    return method.Options.model_fields[AUTOENCODER_EPOCHS].default


def without_idle_keys(
    name: str, values: Mapping[str, Any], method: type[BlockModule]
) -> dict[str, Any]:
    """Drop, with a warning, the `method_kwargs` that only another of our methods takes."""
    accepted = method.option_keys()
    ours = (other for other in METHODS.values() if issubclass(other, BlockModule))
    theirs = {key for other in ours for key in other.option_keys() or ()}
    idle = [key for key in values if accepted is not None and key in theirs and key not in accepted]
    # Every scale sets the projector's widths, whether or not the method has one.
    if named := [key for key in idle if not key.endswith("_dim") and values[key] is not None]:
        log.warning("%s ignores method_kwargs.%s.", name, ", method_kwargs.".join(named))
    return {key: value for key, value in values.items() if key not in idle}
