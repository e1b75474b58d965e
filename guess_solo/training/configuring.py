"""From a recipe to the complete config of a run."""

import contextlib
from collections.abc import Sequence
from typing import Any

import numpy as np

from guess_solo.config.compose import Recipe, compose
from guess_solo.config.data import IMAGENET_STATISTICS, STATISTICS, Data
from guess_solo.config.fingerprint import Fingerprint, fingerprint
from guess_solo.config.hardware import whole_batch
from guess_solo.config.overrides import key_of
from guess_solo.config.schema import Backbone, Config
from guess_solo.config.stock import drop_idle_keys
from guess_solo.config.teacher import Named, Teacher, is_run
from guess_solo.config.views import Chance
from guess_solo.data.image_set import ImageSet
from guess_solo.data.measuring import with_bands
from guess_solo.data.pictures import RGB, WHITE, Picture
from guess_solo.data.reading import read_each
from guess_solo.data.sources.given import Given
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.methods.base import AUTOENCODER_EPOCHS
from guess_solo.methods.outside import references
from guess_solo.methods.registry import method_class, method_options
from guess_solo.models.backbones import pretrained_settings, stem_for
from guess_solo.models.teachers import Statistics
from guess_solo.runs import migrations
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import provenance_of, split_prefix
from guess_solo.runs.pretrained import is_run_folder, own_provenance, starting_file

MEASURED_IMAGES = 256


def load_config(recipe: Recipe, overrides: Sequence[str] = (), data: Data | None = None) -> Config:
    """The complete config of a recipe. The images of `data` take the place of the recipe's."""
    base, given = dict[str, Any](), data.given if data else None
    if data:
        base["data"] = data.model_dump(include={"dataset", "train_path", "val_path", "channels"})
    if given and given.has_orbits:
        base["data"]["orbits"] = "files"
    values = compose(recipe, overrides, base)
    drop_idle_keys(values)
    is_settled = migrations.has_only_pictures(values)
    values = migrations.migrate_config(values)
    draft = Config.parse(_starting_once(values))
    for key in set(map(key_of, overrides)) & set(draft.scheduler.idle_keys()):
        log.warning("%s has no effect with scheduler.name=%s.", key, draft.scheduler.name)
    if not is_settled:
        found = with_splits_and_bands(draft.data.holding(given), Run.of(draft))
        values["data"] = found.model_dump(mode="json")
    return resolve(values, given, Run.of(draft).begun_config())


def with_splits_and_bands(data: Data, run: Run) -> Data:
    """`data` with the splits and the bands that its images show. A begun run keeps its own."""
    begun = run.begun_config()
    data = run.split(data.continuing(begun.data) if begun else data)
    data = migrations.as_begun(data, run.read_inventory())
    if begun and not data.bands:
        return data
    try:
        return with_bands(data)
    except InputError:
        if data.bands:
            raise
        return data  # Reading the images will name the fault, after any in the config.


def _starting_once(values: dict[str, Any]) -> dict[str, Any]:
    """The values without pretrained weights, if they name a run to go on from."""
    backbone = values.get("backbone")
    if isinstance(backbone, dict) and is_run_folder(backbone.get("checkpoint")):
        backbone |= {"pretrained": False, "weights": None}
    return values


def resolve(
    values: dict[str, Any],
    given: Given | None = None,
    begun: Config | None = None,
    is_protocol: bool = False,
) -> Config:
    """Write out whatever follows from other keys, so that a stored run never depends on it.

    `begun` and `is_protocol` are those of `Config.settle`.
    """
    drop_idle_keys(values)
    cfg = Config.parse(_starting_once(migrations.migrate_config(values)))
    cfg.data, backbone, first = cfg.data.holding(given), cfg.backbone, cfg.augmentations[0]
    cfg.settle(begun, is_protocol)
    cfg.method_kwargs = _method_options(cfg, begun)
    large = sum(view.num_crops for view in cfg.augmentations if view.crop_size == first.crop_size)
    method_class(cfg.method).check_batch(cfg.method_kwargs, whole_batch(cfg), large)
    if method_class(cfg.method).needs_orbits and not cfg.data.class_orbits:
        cfg.data.orbits = cfg.data.orbits or "affine"
    cfg.teacher = _described_teacher(cfg.teacher, begun)
    if backbone.checkpoint:
        _follow_checkpoint(backbone, begun)
    backbone.stem = backbone.stem or (
        "standard" if backbone.pretrained else stem_for(first.crop_size)
    )

    mean, std = (first.mean, first.std) if first.mean and first.std else _statistics(cfg, begun)
    for view in cfg.augmentations:
        view.normalise(first.mean or mean, first.std or std, cfg.data.channels)
        if view.rand_augment.prob and (cfg.data.channels != RGB or cfg.data.bands):
            raise InputError("rand_augment needs RGB images of 8 bits.")
        if cfg.data.bands and not cfg.data.bands.rgb:
            view.color_jitter = view.color_jitter.model_copy(update={"saturation": 0, "hue": 0})
            view.grayscale = view.solarization = Chance()
    return cfg


def _method_options(cfg: Config, begun: Config | None) -> dict[str, Any]:
    """The complete `method_kwargs`. A begun run keeps the length of its autoencoder's training."""
    values = dict(cfg.method_kwargs)
    earlier = begun.method_kwargs if begun and begun.method == cfg.method else {}
    if values.get(AUTOENCODER_EPOCHS) is None and AUTOENCODER_EPOCHS in earlier:
        values[AUTOENCODER_EPOCHS] = earlier[AUTOENCODER_EPOCHS]
    return method_options(cfg.method, values, cfg.max_epochs)


def _follow_checkpoint(backbone: Backbone, begun: Config | None) -> None:
    """Fill in an open stem and open arguments, as its starting weights had them."""
    if begun:
        stem, kwargs = begun.backbone.stem, begun.backbone.kwargs
    elif backbone.stem and backbone.kwargs:
        return
    else:
        provenance = provenance_of(starting_file(str(backbone.checkpoint)), backbone.name)
        stem, kwargs = provenance.stem, provenance.kwargs_for(backbone.name)
    backbone.stem, backbone.kwargs = backbone.stem or stem, backbone.kwargs or kwargs


def _described_teacher(teacher: Teacher, begun: Config | None) -> Teacher:
    """The section with what its checkpoints tell, so that the run outlives them."""
    networks = list(map(_with_name, teacher.networks))
    files = [None if is_run(network) else Named.parse(network).file for network in networks]
    if begun:
        provenance = begun.teacher.provenance
    elif all(split_prefix(file)[0].is_file() for file in files if file):
        pairs = zip(networks, files, strict=True)
        provenance = [own_provenance(network) if file else None for network, file in pairs]
    else:  # A finished student holds its teachers' weights.
        provenance = teacher.provenance
    changes = {"networks": networks, "provenance": provenance if any(provenance) else []}
    return teacher.model_copy(update=changes)


def _with_name(network: str) -> str:
    """An entry of `teacher.networks`, with a bare checkpoint written as `NAME=FILE`."""
    if not is_run(network) or not split_prefix(network)[0].is_file():
        return network
    if not (name := provenance_of(network, "").name):
        raise InputError(f"{network} does not record its backbone. Write NAME={network}.")
    return str(Named(name, network))


def _statistics(cfg: Config, begun: Config | None) -> Statistics:
    if cfg.backbone.checkpoint:  # Its weights expect the normalisation that they were trained with.
        if begun:
            return begun.augmentations[0].mean, begun.augmentations[0].std
        provenance = provenance_of(starting_file(cfg.backbone.checkpoint), cfg.backbone.name)
        if len(provenance.mean) == cfg.data.channels and not cfg.data.bands:
            return provenance.mean, provenance.std
    if (bands := cfg.data.bands) and bands.mean and bands.std:
        return bands.mean, bands.std
    if cfg.data.channels != RGB and cfg.data.given:
        return _measure(cfg.data)
    if cfg.backbone.pretrained:
        settings = pretrained_settings(cfg.backbone.name)
        return settings.mean, settings.std
    return STATISTICS.get(cfg.data.dataset, IMAGENET_STATISTICS)


def _measure(data: Data) -> Statistics:
    def moments(picture: Picture) -> np.ndarray:
        values = np.asarray(picture, float) / WHITE
        return np.stack([values, values**2]).mean(axis=(1, 2))

    images = ImageSet.of(data.given.train).some_orbits(MEASURED_IMAGES)
    mean, square = np.mean([pair for _, pair in read_each(images, moments, "skip", 1)], axis=0)
    std = np.sqrt(np.maximum(square - mean**2, 1e-6))
    return tuple(mean.round(4).tolist()), tuple(std.round(4).tolist())


def stored_fingerprint(stored: Config, like: Config) -> Fingerprint:
    """A stored run's fingerprint, with the defaults of options that its method has gained."""
    if stored.method == like.method and references(stored) <= references(like):
        with contextlib.suppress(InputError):  # It has lost an option, which is a difference too.
            options = method_class(like.method).read_options(like.method, stored.method_kwargs)
            stored = stored.model_copy(update={"method_kwargs": options})
    return fingerprint(stored)
