"""Gives the classes of solo-learn 1.0.2 the shape of those on its main branch."""

import inspect
from argparse import ArgumentParser
from typing import Any

from omegaconf import OmegaConf
from torch import Tensor

from guess_solo.solo.discovery import IS_MAIN, solo
from guess_solo.solo.module import SoloConfig, plain

RENAMED = {"encoder": "backbone", "momentum_encoder": "momentum_backbone"}
MAINS_DEFAULTS = {"warmup_teacher_temperature_epochs": 0}
"""Main's defaults where the release's differ, since recipes are written for main."""

if not IS_MAIN:  # The two helpers with which a method in main's style declares its defaults.
    solo.methods.BaseMethod.add_and_assert_specific_cfg = staticmethod(lambda cfg: cfg)
    solo.utils.misc.omegaconf_select = lambda cfg, key, default=None: OmegaConf.select(
        cfg, key, default=default
    )


def base_arguments(cfg: SoloConfig) -> dict[str, Any]:
    """`BaseMethod`'s keyword arguments, given a config in main's schema."""
    return {
        "encoder": cfg.backbone.name,
        "backbone_args": {},
        "num_classes": cfg.data.num_classes,
        "num_large_crops": cfg.data.num_large_crops,
        "num_small_crops": cfg.data.num_small_crops,
        "max_epochs": cfg.max_epochs,
        "accumulate_grad_batches": cfg.get("accumulate_grad_batches", 1),
        "optimizer": cfg.optimizer.name,
        "batch_size": cfg.optimizer.batch_size,
        "lr": cfg.optimizer.lr,
        "classifier_lr": cfg.optimizer.classifier_lr,
        "weight_decay": cfg.optimizer.weight_decay,
        "scheduler": cfg.scheduler.name,
        # Only its `configure_optimizers` reads the rest, and that is overridden.
        "lars": False,
        "exclude_bias_n_norm": False,
        "extra_optimizer_args": {},
        "min_lr": 0,
        "warmup_start_lr": 0,
        "warmup_epochs": 0,
    }


def method_defaults(method: Any) -> dict[str, Any]:
    """A method's own arguments, with the defaults that the release keeps in its flags."""
    parser, defaults = method.add_model_specific_args(ArgumentParser()), {}
    for parent in reversed(method.__mro__):
        if issubclass(parent, solo.methods.BaseMethod) and parent.__module__ != "solo.methods.base":
            for name, parameter in inspect.signature(parent.__init__).parameters.items():
                if (
                    name not in ("self", "cfg")
                    and parameter.kind is parameter.POSITIONAL_OR_KEYWORD
                ):
                    usual = (
                        parser.get_default(name)
                        if parameter.default is parameter.empty
                        else parameter.default
                    )
                    defaults[name] = MAINS_DEFAULTS.get(name, usual)
    return defaults


def shims(method: Any, as_main: bool) -> list[type]:
    """What to put above a class of the release. `as_main` is for a subclass in main's style."""
    has_momentum = issubclass(method, solo.methods.base.BaseMomentumMethod)

    class TakingConfig:
        def __init__(self, cfg: SoloConfig) -> None:
            given = plain(cfg, "method_kwargs")
            arguments = {k: given.get(k, usual) for k, usual in method_defaults(method).items()}
            if has_momentum:
                arguments |= {
                    "base_tau_momentum": cfg.momentum.base_tau,
                    "final_tau_momentum": cfg.momentum.final_tau,
                    "momentum_classifier": cfg.momentum.classifier,
                }
            # Each class takes its own arguments and hands `cfg` on, down to `BaselineAdapter`.
            super().__init__(cfg=cfg, **arguments)  # type: ignore[call-arg]

    is_base = method.__module__ == "solo.methods.base"
    steps = [StepsThroughForward] if as_main and is_base else []
    return [TakingConfig, MainNames, Lightning2Hooks, *[MomentumHooks] * has_momentum, *steps]


class MainNames:
    """Keeps the networks under main's names, so that checkpoints have `backbone.*` keys."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(RENAMED.get(name, name), value)

    def __getattr__(self, name: str) -> Any:
        return super().__getattr__(RENAMED.get(name, name))  # type: ignore[misc]


class Lightning2Hooks:
    """Feeds the release's `validation_epoch_end`, a hook that Lightning 2 refuses to find."""

    validation_epoch_end = None

    def on_validation_epoch_start(self) -> None:
        self.validation_step_outputs: list[Any] = []

    def validation_step(self, batch: Any, batch_idx: int) -> None:
        self.validation_step_outputs.append(super().validation_step(batch, batch_idx))  # type: ignore[misc]

    def on_validation_epoch_end(self) -> None:
        super().validation_epoch_end(self.validation_step_outputs)  # type: ignore[misc]


class MomentumHooks:
    """Calls the momentum update with the argument that Lightning 2 dropped."""

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        super().on_train_batch_end(outputs, batch, batch_idx, dataloader_idx=0)  # type: ignore[misc]


class StepsThroughForward:
    """Makes the training step return every key of `forward`, as main's does."""

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        return super().base_forward(images)  # type: ignore[misc]

    def base_forward(self, images: Tensor) -> dict[str, Tensor]:
        return self(images)  # type: ignore[operator]

    def momentum_forward(self, images: Tensor) -> dict[str, Tensor]:
        return super().base_momentum_forward(images)  # type: ignore[misc]

    def base_momentum_forward(self, images: Tensor) -> dict[str, Tensor]:
        return self.momentum_forward(images)
