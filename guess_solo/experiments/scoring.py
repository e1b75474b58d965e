"""What a job stores of its block, so that a report needs neither model nor images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.config.schema import Config
from guess_solo.data.affine import affine_orbits
from guess_solo.data.image_set import ImageSet
from guess_solo.data.preprocessing import PlainImages
from guess_solo.data.reading import readable
from guess_solo.evaluation.few_shot import FewShot, few_shot_splits
from guess_solo.evaluation.splits import SplitReader, protocol_logits_of
from guess_solo.features.encoder import encoder_for
from guess_solo.methods.registry import method_class
from guess_solo.models.patches import PatchFeatures
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.solo.backbones import Architecture
from guess_solo.solo.module import BlockModule
from guess_solo.training.block import restore_method
from guess_solo.training.images import training_splits

SAMPLED_ORBITS, SAMPLED_MEMBERS, SAMPLED_CLASSES = 60, 6, 10
SHOWN_IMAGES = 8
PATCH_PIXELS, MIN_PATCH_IMAGES = 10_000 * 32 * 32, 1024


def patch_features(cfg: Config, width: int) -> nn.Module:
    """The untrained patch filters, made of some of the images that a block would train on."""
    images, _ = training_splits(cfg, is_trained=False)
    _, rows, columns = Architecture.of(cfg).shape
    count = max(MIN_PATCH_IMAGES, PATCH_PIXELS // (rows * columns))
    plain = PlainImages(readable(images.some_orbits(count), cfg.data), cfg.input_view)
    return PatchFeatures(plain.batch(list(range(len(plain)))), width, cfg.seed)


def probe_scores(cfg: Config, backbone: nn.Module) -> dict[str, Any]:
    reader = _reader(cfg, backbone)
    train, test = reader.splits()
    logits = protocol_logits_of(reader.encoder, train, test, cfg.evaluation)
    labels = torch.from_numpy(test.labels)
    return {name: blocks[0] for name, blocks in logits.items()} | {"labels": labels}


def _reader(cfg: Config, backbone: nn.Module) -> SplitReader:
    """A reader without a store, since a job scores each image once."""
    encoder = encoder_for(cfg, [backbone], cfg.data.centre)
    return SplitReader(cfg.data, encoder, cfg.evaluation.affine)


def few_shot_scores(cfg: Config, backbone: nn.Module, checkpoint: Path | None) -> dict[str, Any]:
    """Few-shot logits and labels, as lists by resample, and a `sample` of held-out orbits."""
    known, queries = few_shot_splits(cfg.data, from_held_out=bool(cfg.data.orbits))
    reader, images = _reader(cfg, backbone), _some_orbits(queries or known, cfg)
    few_shot = FewShot(known, queries, cfg.evaluation.shots, reader)
    sample = {
        "features": reader.encoder.embed(images).vectors[0],
        "orbits": torch.from_numpy(images.orbit_numbers()),
        "labels": torch.from_numpy(images.labels),
    }
    if checkpoint and method_class(cfg.method).needs_orbits:
        sample |= _decoded(restore_method(cfg, 0, read_checkpoint(checkpoint)), images, cfg)
    return few_shot.classify(reader.encoder)[0] | {"labels": few_shot.labels, "sample": sample}


def _some_orbits(images: ImageSet, cfg: Config) -> ImageSet:
    images = images.select(images.labels <= np.unique(images.labels)[:SAMPLED_CLASSES][-1])
    images = readable(images.some_orbits(SAMPLED_ORBITS), cfg.data)
    if images.orbits is None:
        return affine_orbits(images, cfg.data.affine.model_copy(update={"size": SAMPLED_MEMBERS}))
    orbits, canonicals = images.orbit_numbers(), images.canonical_rows()
    rows = np.random.default_rng(0).permutation(len(images))
    kept = [rows[orbits[rows] == orbit][:SAMPLED_MEMBERS] for orbit in np.unique(orbits)]
    images = replace(images, is_canonical=canonicals == np.arange(len(images)))
    return images.select(np.union1d(np.concatenate(kept), canonicals))


@torch.no_grad()
def _decoded(model: BlockModule, images: ImageSet, cfg: Config) -> dict[str, Tensor]:
    """Pictures of one member of some orbits, of its output, and of the canonical image."""
    plain, canonicals = PlainImages(images, cfg.augmentations[0]), images.canonical_rows()
    rows = np.argsort(canonicals == np.arange(len(images)), kind="stable")
    rows = rows[np.unique(canonicals[rows], return_index=True)[1]][:SHOWN_IMAGES]
    inputs, wanted = plain.batch(rows.tolist()), plain.batch(canonicals[rows].tolist())
    if (outputs := model.reconstruct(inputs)) is None:
        return {}
    batches = {"input": inputs, "canonical": wanted, "output": outputs}
    return {name: torch.from_numpy(plain.steps.restore(x)) for name, x in batches.items()}
