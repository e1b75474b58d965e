"""The base of methods that are given a target by `method_kwargs.target`."""

from collections.abc import Mapping
from typing import Any, Self

from pydantic import Field, model_validator

from guess_solo.errors import InputError, suggest
from guess_solo.methods.base import Method
from guess_solo.methods.outside import import_class, is_reference
from guess_solo.methods.targets.autoencoders import AutoencoderOptions, Autoencoders
from guess_solo.methods.targets.base import Setup, Target
from guess_solo.methods.targets.fixed import Gaussian, Nothing
from guess_solo.methods.targets.teacher import Pretrained
from guess_solo.solo.module import Cost, plain

TARGETS: dict[str, type[Target]] = {
    "autoencoder": Autoencoders,
    "vae": Autoencoders,
    "gaussian": Gaussian,
    "teacher": Pretrained,
    "none": Nothing,
}


def target_class(name: str) -> type[Target]:
    target = import_class(name) if is_reference(name) else TARGETS.get(name)
    if not (isinstance(target, type) and issubclass(target, Target)):
        raise InputError(
            f"method_kwargs.target={name} must be one of {', '.join(TARGETS)}, or the "
            f"package.module:Class of a guess_solo.methods.Target.{suggest(name, TARGETS)}"
        )
    return target


class TargetMethod(Method):
    """A method whose `loss` can ask `self.target` for features, or for their `correlation`."""

    class Options(AutoencoderOptions, Method.Options):
        target: str = "autoencoder"
        target_kwargs: dict[str, Any] = Field(default_factory=dict)

        @model_validator(mode="after")
        def _check_the_target(self) -> Self:
            options, section = target_class(self.target).Options, "method_kwargs.target_kwargs"
            self.target_kwargs = options.parse(self.target_kwargs, section).model_dump(mode="json")
            if self.target == "vae":
                self.autoencoder = "variational"
            return self

    target_views = 2
    """How many of an image's views the target is shown."""

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        kind, options = target_class(self.options.target), self.options
        setup = Setup(self.architecture, options.proj_output_dim, options, plain(self.cfg))
        if kind is Autoencoders and options.autoencoder != "none":
            target: Target = Autoencoders(setup, self.schedule, **self.autoencoder_settings())
        else:
            kind = Nothing if kind is Autoencoders else kind
            target = kind(setup._replace(options=kind.Options.parse(options.target_kwargs)))
        self.add_module(target.stored_as, target if target.learns else target.requires_grad_(False))
        target.train()

    @property
    def target(self) -> Target:
        if not (targets := self.targets()):
            raise AttributeError("target")  # torch asks, before it adds a module of this name.
        return targets[0]

    def autoencoder_settings(self) -> dict[str, Any]:
        """More arguments for `Autoencoders`. By default there is one, frozen once pretrained."""
        return {}

    def cost(self) -> Cost:
        target = self.target.cost(self.target_views)
        return Cost(super().cost().each_epoch + target.each_epoch, target.before)
