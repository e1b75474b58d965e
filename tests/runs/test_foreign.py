"""The one loader of other people's checkpoints, and each way to reach it."""

import argparse
import collections
import json
import logging

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from omegaconf import DictConfig
from torch import nn

import guess_solo
from guess_solo.cli import main
from guess_solo.config.data import IMAGENET_STATISTICS
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from guess_solo.runs.foreign import Checkpoint, provenance_of
from guess_solo.runs.licences import licences_of
from guess_solo.runs.pretrained import timm_weights, untrained_backbone
from guess_solo.solo.backbones import Architecture
from guess_solo.training.configuring import load_config
from tests.helpers import same, train, weights, with_backbone
from tests.theirs import CIFAR10, save_as_their_script, under

NARROW = Architecture("narrow", 12, kwargs={"width": 4})
RESNET = Architecture("resnet18", 12, "solo")


@pytest.fixture(scope="module")
def resnet():
    return RESNET.build().eval()


def loaded(tmp_path, content, architecture=NARROW, suffix="", **options):
    torch.save(content, tmp_path / "theirs.pt", **options)
    return Checkpoint.read(f"{tmp_path / 'theirs.pt'}{suffix}").backbone(architecture).state_dict()


OBJECTS = {
    "hyper_parameters": DictConfig({"model": {"lr": 1}}),
    "args": argparse.Namespace(lr=np.float32(1), sizes=np.arange(3)),
    "meters": collections.defaultdict(list, loss=[1.0]),
    "optimizer": {"state": {0: {"exp_avg": torch.ones(3)}}},
}


@pytest.mark.parametrize(
    "wrap",
    [
        lambda ours, _: ours,
        lambda ours, _: {"net": under("module.", ours)} | OBJECTS,
        lambda ours, _: {"state_dict": under("model._orig_mod.online.trunk.", ours)},
        lambda ours, _: {k.replace("layers.", "layers._orig_mod."): v for k, v in ours.items()},
        lambda ours, _: {"a": {"b": {"c": ours | {"projection_head.0.weight": torch.ones(1)}}}},
        lambda ours, _: {"model": ours, "best": ours},
        lambda ours, _: {k: v for k, v in ours.items() if "num_batches" not in k},
        lambda ours, other: under("module.encoder_k.", other) | under("module.encoder_q.", ours),
        lambda ours, other: {"teacher": under("backbone.", other), "student": under("net.", ours)},
        lambda ours, other: {"state_dict_ema": other, "state_dict": ours},
        lambda ours, other: under("autoencoder.0.", other) | under("backbone.", ours),
        lambda ours, _: {"teacher": ours},
    ],
)
def test_the_backbone_is_found_under_any_wrapper(tmp_path, wrap):
    ours, other = NARROW.build().state_dict(), NARROW.build().state_dict()
    assert same(loaded(tmp_path, wrap(ours, other)), ours)


def test_torchs_old_format_and_half_precision(tmp_path):
    ours = NARROW.build().half().state_dict()
    found = loaded(tmp_path, {"model": ours}, _use_new_zipfile_serialization=False)
    assert same(found, {key: value.to(found[key].dtype) for key, value in ours.items()})


@pytest.mark.parametrize("dropped", [["fc"], ["maxpool", "fc"]])
def test_a_resnet_whose_children_are_numbered(tmp_path, resnet, dropped):
    trunk = nn.Sequential(*(part for name, part in resnet.named_children() if name not in dropped))
    found = loaded(tmp_path, {"state_dict": under("backbone.", trunk.state_dict())}, RESNET)
    assert same(found, resnet.state_dict())


def test_of_two_networks_the_user_names_one(tmp_path, caplog):
    left, right = NARROW.build().state_dict(), NARROW.build().state_dict()
    content = {"state_dict": under("left.", left) | under("right.", right)}
    with pytest.raises(InputError, match=r"under left, right\. Name one, as in .*theirs.pt#left$"):
        loaded(tmp_path, content)
    assert same(loaded(tmp_path, content, suffix="#right"), right)
    with pytest.raises(InputError, match="has no narrow under middle"):
        loaded(tmp_path, content, suffix="#middle")

    caplog.set_level(logging.INFO, "guess_solo")
    content = {"student": left, "teacher": right}
    assert same(loaded(tmp_path, content), left) and "theirs.pt#teacher" in caplog.text
    assert same(loaded(tmp_path, content, suffix="#teacher"), right)


@pytest.mark.parametrize(
    ("held", "named", "message"),
    [
        ("resnet34", "resnet18", "Under backbone: 96 unexpected, such as layer1.2"),
        ("resnet18", "resnet34", "Under backbone: 80 missing, such as layer1.2"),
        ("resnet18", "test_vit", "holds 120 tensor(s) under backbone"),
    ],
)
def test_another_network_is_described_in_a_few_lines(
    images, tmp_path, capsys, caplog, held, named, message
):
    state = under("backbone.", Architecture(held, 32).build().state_dict())
    torch.save({"state_dict": state}, file := tmp_path / "solo.ckpt")
    out = tmp_path / "run"
    assert main(["adapt", str(images), f"--out={out}", f"--backbone={named}={file}"]) == 2
    printed = capsys.readouterr().err + caplog.text
    assert message in printed and len(printed) < 700 and not out.exists()


def test_a_pickled_module_is_no_state_dict(tmp_path):
    with pytest.raises(InputError, match="holds no weights"):
        loaded(tmp_path, NARROW.build())


def test_timm_fits_wrapped_weights_to_another_size(tmp_path):
    state = timm.create_model("test_vit").state_dict()
    safetensors.torch.save_file(state, tmp_path / "plain")
    torch.save({"state_dict": under("net.module.", state)}, tmp_path / "wrapped")
    plain, wrapped = (
        timm_weights(Architecture("test_vit", 32), str(tmp_path / name))
        for name in ("plain", "wrapped")
    )
    assert same(plain, wrapped) and plain["pos_embed"].shape != state["pos_embed"].shape


@pytest.mark.parametrize(
    ("dataset", "view", "stem", "statistics"),
    [
        ("cifar10", {"mean": [0.1] * 3, "std": [0.2] * 3}, "solo", CIFAR10),
        ("custom", {"mean": [0.1] * 3, "std": [0.2] * 3}, "standard", ((0.1,) * 3, (0.2,) * 3)),
        ("custom", {}, "standard", IMAGENET_STATISTICS),
    ],
)
def test_args_json_tells_what_their_script_did(tmp_path, dataset, view, stem, statistics):
    file = save_as_their_script(tmp_path, NARROW, dataset=dataset, **view)
    provenance = Checkpoint.read(file).provenance
    assert (provenance.stem, provenance.mean, provenance.std) == (stem, *statistics)
    assert (provenance.name, provenance.kwargs, provenance.size) == ("narrow", {"width": 4}, 12)


@pytest.mark.parametrize("key", ["encoder", "backbone"])
def test_the_flat_args_json_of_older_versions(tmp_path, key):
    torch.save({"state_dict": {"encoder.weight": torch.ones(1)}}, tmp_path / "old.ckpt")
    flags = {"method": "byol", key: "resnet18", "dataset": "cifar10", "crop_size": [32, 32]}
    flags["backbone_args"] = {"cifar": True, "zero_init_residual": True}
    (tmp_path / "args.json").write_text(json.dumps(flags))
    found = Checkpoint.read(tmp_path / "old.ckpt").provenance
    assert (found.name, found.stem, found.size, found.mean) == ("resnet18", "solo", 32, CIFAR10[0])
    assert found.kwargs == {"zero_init_residual": True}


def test_an_args_json_of_another_tool_is_passed_over_and_a_broken_one_named(tmp_path):
    file = save_as_their_script(tmp_path, NARROW)
    (tmp_path / "args.json").write_text('{"lr": 0.1}')
    assert not Checkpoint.read(file).provenance.name
    (tmp_path / "args.json").write_text('{"method": "byol", "augm')
    with pytest.raises(InputError, match=r"args\.json should describe a backbone"):
        _ = Checkpoint.read(file).provenance


@pytest.mark.parametrize(("has_probe", "stem"), [(True, "solo"), (False, "small")])
def test_a_checkpoint_without_their_probe_is_not_solo_learns(tmp_path, resnet, has_probe, stem):
    state = under("backbone.", resnet.state_dict())
    state |= {"classifier.weight": torch.ones(1)} if has_probe else {}
    torch.save({"state_dict": state, "pytorch-lightning_version": "2"}, file := tmp_path / "a.ckpt")
    assert provenance_of(file, "resnet18").stem == stem
    save_as_their_script(tmp_path, NARROW)
    assert bool(provenance_of(file, "resnet18").name) == has_probe


def test_a_vit_with_other_heads_is_not_loaded_as_the_plain_one(tmp_path):
    vit = Architecture("vit_tiny", 16, kwargs={"patch_size": 8})
    file = save_as_their_script(tmp_path, vit, method="mocov3")
    with pytest.raises(InputError, match="more attention heads"):
        Checkpoint.read(file).backbone(vit)


def test_backbone_checkpoint_brings_stem_arguments_and_normalisation(tiny, tmp_path):
    file = save_as_their_script(tmp_path, NARROW, dataset="cifar10")
    cfg = load_config("guess_cpu", [*with_backbone(tiny, "narrow"), f"backbone.checkpoint={file}"])
    assert same(untrained_backbone(cfg).state_dict(), weights(file, "backbone."))
    assert (cfg.augmentations[0].mean, cfg.augmentations[0].std) == CIFAR10


def test_a_begun_run_keeps_what_it_started_with(tiny, tmp_path):
    file = save_as_their_script(tmp_path / "theirs", NARROW, dataset="cifar10")
    options = [*with_backbone(tiny, "narrow"), f"backbone.checkpoint={file}", "max_epochs=1"]
    begun = train("barlow_twins_cpu", *options).read_config()
    file.unlink()
    assert load_config("barlow_twins_cpu", options) == begun


@pytest.mark.parametrize("minutes", [0, None])
@pytest.mark.parametrize("architecture", [NARROW, RESNET])
def test_adapt_takes_a_checkpoint_as_it_was_trained(images, tmp_path, architecture, minutes):
    file = save_as_their_script(tmp_path / "theirs", architecture, dataset="cifar10")
    backbone = f"{architecture.name}={file}"
    model = guess_solo.adapt(images, tmp_path / "run", backbone=backbone, minutes=minutes)
    theirs, batch = architecture.build().eval(), torch.randn(2, 3, 12, 12)
    theirs.load_state_dict(weights(file, "backbone."))
    file.unlink()
    [ours] = guess_solo.load(model.path).backbones
    torch.testing.assert_close(getattr(ours, "network", ours)(batch), theirs(batch))
    assert (model.preprocess.crop, model.preprocess.mean) == (12, CIFAR10[0])
    assert licences_of(Run.open(model.path).config) == {file.name: "unknown"}


@pytest.mark.parametrize("entry", ["resnet18={}", "{}"])
def test_a_checkpoint_teaches_and_the_student_outlives_it(tiny, tmp_path, entry):
    file = save_as_their_script(tmp_path / "theirs", RESNET, dataset="cifar10")
    theirs, batch = RESNET.build().eval(), torch.rand(2, 3, 12, 12)
    theirs.load_state_dict(weights(file, "backbone."))
    networks = f"teacher.networks=['{entry.format(file)}']"
    view = ["augmentations.0.mean=0", "augmentations.0.std=1"]
    run = train("distil", *tiny, *view, networks, "max_epochs=1")
    file.unlink()

    [joined] = guess_solo.load(run.path, ["teacher.joined=true"]).backbones
    mean, std = torch.tensor(CIFAR10)[..., None, None]
    torch.testing.assert_close(joined.teachers.raw(batch), theirs((batch - mean) / std))
