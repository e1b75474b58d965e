"""Starts an adaptation, or continues it under the choices that it stored."""

import contextlib
import json
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from torch import nn

from guess_solo.classify import migrations
from guess_solo.classify.adapt.frozen import frozen_config, store_frozen
from guess_solo.classify.adapt.options import (
    DESCRIBED_SIZE,
    DINOV2,
    INSPECTED_SIZE,
    AdaptOptions,
    ImageStats,
    data_for,
    placed_at,
    size_for,
)
from guess_solo.classify.heads.wording import (
    SENTENCES,
    describe_checks,
    describe_ranking,
    describe_scoring,
    score_rows,
)
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import Model
from guess_solo.classify.patches import (
    PROJECTED_IMAGES,
    fit_descriptors,
    fit_short_descriptors,
    quantised_similarity,
)
from guess_solo.config.data import Data, table_overrides, tile_override
from guess_solo.config.fingerprint import changed_values
from guess_solo.config.hardware import FAST, count_devices, describe_hardware, keep_freed_memory
from guess_solo.config.overrides import key_of, listed, merged, overridden
from guess_solo.config.schema import DESCRIBED, FROZEN, Config
from guess_solo.config.section import Role
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Given, Images, Place, data_of, named_data
from guess_solo.data.sources.once import reading_once
from guess_solo.data.splits import (
    check_each_class,
    check_no_label_is_lost,
    has_one_class,
    labelled_only,
    load_splits,
    named_splits,
)
from guess_solo.errors import InputError, NothingToScore, NoWeights
from guess_solo.features.encoder import Encoder, encoder_for
from guess_solo.features.store import Store
from guess_solo.messages import log, print_messages_unless_handled
from guess_solo.models.sizes import sides
from guess_solo.runs.files import check_writable, write_json
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import starting_weights

OPTIONS = "wish"
"""The key of the options in `adapt.json`."""
MIN_LIKENESS = 0.9
PLANNING_SECONDS = 4 * 3600
WITHOUT_THE_HUB = (
    "Without the Hugging Face Hub, there are two ways:\n"
    "- Copy a network's model.safetensors from huggingface.co/timm, and name it as "
    "--backbone NAME=FILE. The same goes for --student.\n"
    "- Train from scratch: guess-solo pretrain --config quick_cpu.yaml data.dataset=custom "
    "data.train_path=IMAGES"
)


def adapt(
    images: Images,
    out: Place,
    data: Images | None = None,
    *,
    backbone: str = DINOV2,
    size: int | None = None,
    student: str | None = None,
    minutes: float | None = None,
    tile: int | None = None,
    overrides: Sequence[str] = (),
    path_column: str | None = None,
    label_column: str | None = None,
    image_root: Place | None = None,
    group_column: str | None = None,
    group_level: int | None = None,
) -> Model:
    """Adapt a pretrained network to images, as `guess-solo adapt` does.

    Args:
        images: The images to learn from. They need no labels.
        out: A new folder for the run, or one to continue.
        data: Labelled images. They fit the classifier and give the verdict, and train nothing.
        backbone: A pretrained timm model's `NAME`, or `NAME=FILE` for any checkpoint.
        size: The side, in pixels, to which images are squeezed. By default it suits them.
        student: A small timm model that learns the backbone's features, and is then the result.
        minutes: The time to train a student for, by default 10. With 0, nothing is trained or
            fitted, and the pretrained network is taken as it is.
        tile: Cut the `images` into tiles of this side, in pixels.
        overrides: Config keys, as `key=value` strings.
        path_column, label_column, image_root, group_column, group_level: As for `Model.fit`.

    Returns:
        The run, as `load` would give it.
    """
    asked = {"backbone": backbone, "size": size, "student": student, "minutes": minutes}
    answers = table_overrides(path_column, label_column, image_root, group_column, group_level)
    keys = [*listed(overrides), *answers, *tile_override(tile)]
    return adapt_with(images, out, data, AdaptOptions.parse(asked | {"overrides": keys}))


@reading_once()
def adapt_with(
    images: Images,
    out: Place,
    data: Images | None,
    options: AdaptOptions,
    share: Callable[[], None] | None = None,
) -> Model:
    """Do what `adapt` does. `share` may embed with other ranks, once the run is made."""
    print_messages_unless_handled()
    start, run, overrides = time.perf_counter(), Run(Path(out).expanduser()), options.overrides
    source = run.split(named_data(images, overrides=overrides))
    is_one_class = trains_on_good_images(source)
    if data is not None and not run.classifier_path.exists():  # Faults show before the work.
        is_one_class = _check_labels(data_of(data, source.channels, overrides))
    if options.minutes and not options.student and not run.is_started():
        log.info("Only a --student is trained, so the minutes are not needed.")

    cfg = adapt_run(run, source, options, is_one_class)
    if share and not options.student:
        share()
    given = cfg.data if source.given else None
    loaded = LoadedRun(Run.open(run.path), keys_for_use(overrides), given)
    if cfg.is_trained and not _is_first_rank():
        return Model(loaded)

    own = migrations.images_to_embed(run, cfg.data.holding(source.given))
    new = _not_trained_on(run, named_splits(own)[0])
    if new and not is_one_class:  # Strangeness comes from patches, which are not stored.
        loaded.fill_store(new)
    if data is not None:
        with reading_once(afresh=True):  # The user may have gone on labelling.
            Model(loaded).fit(data)
            _give_verdict(loaded, data)
    log.info("%s is ready, after %s.", run.path, _duration(time.perf_counter() - start))
    return Model(loaded)


def _check_labels(labels: Data) -> bool:
    """Refuse labels that would give no classifier. Returns whether they are of one class."""
    known, held_out = load_splits(labels)
    known = labelled_only(known, labels, least=1)
    check_each_class(known, labels)
    check_no_label_is_lost(held_out, labels)
    log.info("Afterwards, %d labelled images will give a classifier.", len(known))
    return has_one_class(known, labels)


def keys_for_use(overrides: Sequence[str]) -> list[str]:
    """The overrides that still apply once the run is made."""
    usable = set(Config.keys_of(Role.USE)) - {"ensemble.size"}  # The run has stored that one.
    return [item for item in overrides if key_of(item) in usable and "_path" not in key_of(item)]


def adapt_run(
    run: Run,
    data: Data,
    options: AdaptOptions,
    is_one_class: bool = False,
    is_awaited: bool = False,
) -> Config:
    """Train the run as far as it is not trained yet, and return its config.

    A run that `is_awaited`, as on the labelling page, is fitted to fewer images.
    """
    options = options.settled()
    try:
        if run.is_started() or (options.student and _is_planned_for_ranks(run, options)):
            cfg = _stored(run, data, options)
        else:
            cfg = _new(run, data, options, is_one_class)
        if cfg.is_trained:
            _train(cfg)
        else:
            is_brief = is_awaited or is_one_class  # Strangeness has no use for stored features.
            fit = partial(fit_short_descriptors, count=0 if is_brief else PROJECTED_IMAGES)
            store_frozen(cfg, partial(_described, cfg, Store(run.store_path), fit))
    except NoWeights as error:
        raise InputError(f"{error}\n{WITHOUT_THE_HUB}") from error
    return cfg


def trains_on_good_images(data: Data) -> bool:
    """Whether all training images are of one class and others are held out, as in MVTec."""
    return bool(data.val_path) and has_one_class(load_splits(data)[0], data)


def promised_seconds(run: Run) -> float:
    return json.loads(run.adapt_options_path.read_bytes())["promised_seconds"]


def _is_first_rank() -> bool:
    from guess_solo.solo.lightning import is_rank_zero  # Only a student needs Lightning.

    return is_rank_zero()


def _duration(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 90 else f"{seconds / 60:.1f} min"


def _is_planned_for_ranks(run: Run, options: AdaptOptions) -> bool:
    """Whether the first rank has chosen the steps. Timing itself, each would choose others."""

    def is_planned() -> bool:
        with contextlib.suppress(InputError, OSError, ValueError, LookupError):
            begun, stored = run.read_config(), json.loads(run.adapt_options_path.read_bytes())
            is_shared = count_devices(begun) * begun.num_nodes > 1
            return is_shared and stored[OPTIONS] == options.choices()
        return False

    deadline = time.monotonic() + PLANNING_SECONDS
    while not _is_first_rank() and not is_planned():
        if time.monotonic() > deadline:
            raise InputError(f"The first rank has not begun {run.path}. Do all ranks see it?")
        time.sleep(0.2)
    return is_planned()


def _new(run: Run, data: Data, options: AdaptOptions, is_one_class: bool) -> Config:
    """Choose the config of a new run, and store the options that it was asked for with."""
    check_writable(run.config_path)
    if not run.adapt_options_path.exists() and run.path.exists() and any(run.path.iterdir()):
        raise InputError(f"{run.path} holds other files. Name a new or empty folder as --out.")
    data = data_for(run, data, options)
    stats, seconds = ImageStats.of(load_splits(data)[0], data), 0.0
    network, keys = options.student or options.backbone, options.overrides
    if options.minutes:
        cfg, seconds = _student(run, data, options, stats)
    elif options.minutes == 0:
        size = size_for(network, options.size, stats.frozen_size)
        cfg = frozen_config(run, data, FROZEN, network, size, keys)
        log.info("Taking %s as it is, at %d px.", cfg.backbone.name, cfg.input_view.crop_size)
    else:
        usual = INSPECTED_SIZE if is_one_class and stats.side >= DESCRIBED_SIZE else DESCRIBED_SIZE
        size = size_for(network, options.size, usual)
        fast = [] if is_one_class else [f"evaluation.precision={FAST}"]
        cfg = frozen_config(run, data, DESCRIBED, network, size, [*fast, *keys])
        starting_weights(cfg)  # A fault leaves no folder.
        log.info(
            "Fitting descriptors of %s's patches to your images, at %d px.",
            cfg.backbone.name,
            cfg.input_view.crop_size,
        )
    run.config_path.unlink(missing_ok=True)  # Other ranks must not take an earlier plan.
    stored = {
        OPTIONS: options.choices(),
        "promised_seconds": round(seconds, 1),
    }
    write_json(run.adapt_options_path, stored)
    if cfg.teacher.networks == [options.backbone] and not cfg.teacher.joined:
        cfg.teacher.networks = [str(_teacher(run, cfg, options).path.resolve())]
    return cfg


def _student(
    run: Run, data: Data, options: AdaptOptions, stats: ImageStats
) -> tuple[Config, float]:
    """The student's config, and the seconds that its training should take."""
    from guess_solo.classify.adapt import schedule

    cfg, images, steps, seconds = schedule.choose_schedule(run, data, options, stats)
    name, size = cfg.backbone.name, cfg.augmentations[0].crop_size
    if steps < schedule.MIN_STEPS and (cfg.backbone.pretrained or cfg.backbone.checkpoint):
        log.warning(
            f"The minutes and the images allow {steps} steps, and fewer than {schedule.MIN_STEPS} "
            f"can do harm. So {name} is taken as it is, at {size} px. Give more of either to "
            "train it."
        )
        keys = _untrained_overrides(options.overrides)
        return frozen_config(run, data, FROZEN, str(options.student), sides(size)[0], keys), 0
    log.info(
        f"{name} at {size} px will learn from {options.backbone} at {cfg.teacher.size} px: "
        f"{steps} steps on {images} of the {stats.images} images, no labels.\n"
        f"It should take {_duration(seconds)} on {describe_hardware(cfg)}."
    )
    return cfg, seconds


def _untrained_overrides(overrides: Sequence[str]) -> list[str]:
    """The overrides that apply to a student that is left untrained."""
    return [item for item in overrides if not key_of(item).startswith(("teacher", "ensemble"))]


def _teacher(run: Run, student: Config, options: AdaptOptions) -> Run:
    """Store the backbone with its descriptors, as a run inside the student's."""
    teacher, size = Run(run.path / "teacher"), sides(student.teacher.size or DESCRIBED_SIZE)[0]
    keys = [item for item in options.overrides if key_of(item).startswith(("data.", "accel"))]
    cfg = frozen_config(teacher, student.data, DESCRIBED, options.backbone, size, keys)
    store_frozen(cfg, partial(_described, cfg, None, fit_descriptors))
    return teacher


def _described(
    cfg: Config,
    store: Store | None,
    fit: Callable[[Encoder, ImageSet], nn.Module],
    backbone: nn.Module,
) -> nn.Module:
    """Fit the backbone's descriptors. If 8 bits would blur the images, set `cfg` to fp32."""
    images = load_splits(cfg.data)[0]
    encoder = encoder_for(cfg, [backbone], cfg.data.centre, store).for_a_sample()
    is_fast = cfg.evaluation.precision == FAST
    if is_fast and not quantised_similarity(encoder, images) >= MIN_LIKENESS:
        log.info("8 bits would blur what tells these images apart, so the run keeps to fp32.")
        cfg.evaluation.precision = "32-true"
        encoder = encoder_for(cfg, [backbone], cfg.data.centre, store).for_a_sample()
    return fit(encoder, images)


def _stored(run: Run, data: Data, options: AdaptOptions) -> Config:
    """The config of a run that has begun. Changes to what it learns are refused later."""
    try:
        old = json.loads(run.adapt_options_path.read_bytes())[OPTIONS]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{run.path} holds a run that adapt did not begin.") from error
    before = AdaptOptions.parse(run.move().follow(old)).settled()
    if changes := changed_values(before.choices(), options.choices()):
        raise InputError(
            f"{run.path} was adapted otherwise ({changes}). Name another --out, or undo the change."
        )
    begun = run.read_config()
    images = data.model_dump(include={"dataset", "train_path", "val_path"})
    if data.train_path == begun.data.train_path:
        images["val_path"] = data.val_path or begun.data.val_path
    is_untaught = options.minutes and not begun.is_trained
    keys = _untrained_overrides(options.overrides) if is_untaught else options.overrides
    values = overridden(merged(begun.model_dump(mode="json"), {"data": images}), keys)
    cfg = Config.parse(placed_at(run, values))
    cfg.data = _as_begun(run, cfg.data.continuing(begun.data).holding(data.given))
    log.info("%s is begun, and keeps the choices in its config.yaml.", run.path)
    return cfg


def _train(cfg: Config) -> None:
    from guess_solo.solo.lightning import quieten
    from guess_solo.training.ensemble import pretrain

    quieten()
    keep_freed_memory(cfg)
    pretrain(cfg)


def _as_begun(run: Run, data: Data) -> Data:
    """The images without those added since the run began, which it does not train on."""
    if data.given or not run.inventory_path.exists():
        return data
    images = named_splits(data)[0]
    added = set(_not_trained_on(run, images).names())
    if not images.table or not added or len(added) == len(images):
        return data
    log.info("%d image(s) have been added since it began. They need no training.", len(added))
    return data.holding(Given(images.table.where(lambda row: row.path not in added)))


def _not_trained_on(run: Run, images: ImageSet) -> ImageSet:
    """The images that the run did not begin with. For a frozen run, that is all of them."""
    inventory, prefix = run.read_inventory(), images.table.prefix if images.table else ""
    is_new = [name.removeprefix(prefix) not in inventory for name in images.names()]
    return images.select(np.array(is_new))


def _give_verdict(loaded: LoadedRun, data: Images) -> None:
    """Score the run on `data`, and print the verdict."""
    from guess_solo.classify.ranking import Ranking
    from guess_solo.classify.scoring import Scoring

    try:
        if ranking := Ranking.of(loaded, data):
            return log.info("%s", describe_ranking(ranking.report()["strangeness"]))
        scoring = Scoring(loaded, data)
        verdict = scoring.verdict()
    except NothingToScore as error:
        log.info("There are too few labels to tell how good the classifier is. %s", error)
        return
    log.info("%s", describe_scoring(verdict))
    for row in score_rows(verdict):
        log.info("  %-17s %6s  (%s)", *row)
    log.info("%s", SENTENCES[verdict["answer"]])
    log.info("%s", describe_checks(scoring.checks))
