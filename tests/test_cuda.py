"""What only a GPU can show. `pytest tests/test_cuda.py` runs it where there is one.

With TEST_DEVICE=cpu, it rehearses the tests themselves.
"""

import json
import os

import numpy as np
import pytest
import torch

import guess_solo
from guess_solo.cli import main
from guess_solo.config.hardware import allow_determinism
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.features.forward import Forward
from guess_solo.training import trainer
from guess_solo.training.block import create_method
from tests.helpers import (
    BASELINES,
    assert_learnt,
    logged,
    same,
    stopped_after_a_save,
    train,
    weights,
)
from tests.models.test_synced_norm import compare_all

DEVICE = os.environ.get("TEST_DEVICE", "cuda")
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
pytestmark = [needs_cuda] if DEVICE == "cuda" else []
allow_determinism()

OURS = [
    "guess", "guess_e", "guess_plus", "barlow_twins_tuned", "barlow_twins_gaussian",
    "barlow_twins_autoencoder", "orbit_joint", "orbit_exemplar",
]  # fmt: skip
COMPILED = "performance.compile=true"
METHODS = {name: [] for name in OURS} | BASELINES


@pytest.fixture
def on_gpu(tiny):
    return [*tiny, f"accelerator={DEVICE}"]


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("method", METHODS)
def test_a_method_trains_in_each_precision(on_gpu, method, precision):
    options = [f"method={method}", *METHODS[method], f"precision={precision}", "max_epochs=8"]
    block = train("guess_cpu", *on_gpu, *options, "checkpoint.keep_prev=true").block_path(0)
    first, last = (weights(block / f"{name}.ckpt", "backbone.") for name in ("epoch-0", "last"))
    assert not torch.equal(first["layers.0.0.weight"], last["layers.0.0.weight"])
    assert np.isfinite(logged(block, "train_ssl_loss_epoch")).sum() == 8


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
def test_the_quick_recipe_learns(on_gpu, precision):
    keys = [*on_gpu, "backbone.name=textured", "data.epoch_size=null"]
    keys += [f"precision={precision}", "max_epochs=8"]
    assert_learnt(train("quick_cpu", *keys))


@pytest.mark.parametrize("method", ["guess", "guess_plus", "barlow_twins", "orbit_joint"])
def test_an_epoch_has_the_loss_of_the_cpu(on_gpu, method):
    options = [*on_gpu, f"method={method}", "max_epochs=1", "optimizer.name=sgd"]
    runs = [train("guess_cpu", *options, f"accelerator={k}", f"name={k}") for k in ("cpu", DEVICE)]
    cpu, gpu = (logged(run.block_path(0), "train_ssl_loss_epoch") for run in runs)
    assert gpu == pytest.approx(cpu, rel=0.02)


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize(
    ("method", "saves"), [("guess", 1), ("guess", 3), ("guess_e", 3), ("guess_plus", 1)]
)
def test_a_deterministic_run_resumes_exactly(on_gpu, method, saves, precision):
    options = [*on_gpu, f"method={method}", f"precision={precision}", "deterministic=true"]
    options += ["method_kwargs.ae_pretrain_epochs=2", "max_epochs=4"]
    unbroken = train("guess_cpu", *options, "name=unbroken")
    with stopped_after_a_save(saves):
        train("guess_cpu", *options)
    run = train("guess_cpu", *options)
    try:
        assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
        assert guess_solo.load(run.path).evaluate(shots=[2])["data"]["val_images"] == 18
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize(
    ("method", "precision", "has_graphs"),
    [
        ("barlow_twins", "bf16-mixed", False),
        ("barlow_twins", "16-mixed", True),
        ("guess", "bf16-mixed", False),
        ("guess", "bf16-mixed", True),
        ("guess_plus", "bf16-mixed", False),
    ],
)
def test_a_compiled_step_learns_as_an_eager_one(on_gpu, caplog, method, precision, has_graphs):
    from torch._dynamo.utils import counters

    options = [*on_gpu, f"method={method}", f"precision={precision}", "max_epochs=8"]
    options += ["optimizer.lr=0.001", f"method_kwargs.proj_output_dim={64 if has_graphs else 8}"]
    eager = train("guess_cpu", *options, "name=eager")
    torch.compiler.reset()
    counters.clear()
    compiled = train("guess_cpu", *options, COMPILED, f"performance.cuda_graphs={has_graphs}")
    assert "without torch.compile" not in caplog.text and counters["stats"]["unique_graphs"]
    assert not counters["graph_break"] and not counters["inductor"]["cudagraph_skips"]
    if has_graphs and DEVICE == "cuda":
        assert counters["inductor"]["cudagraph_recorded_non_static_inputs"]

    start = create_method(eager.read_config(), 0, 3).state_dict()
    ends = [weights(run.checkpoint_path(0)) for run in (eager, compiled)]
    for part in ["backbone.", "projector."] + ["autoencoders."] * (method == "guess"):
        keys = [key for key in start if key.startswith(part) and start[key].ndim > 1]
        changes = [torch.cat([(end[key] - start[key]).flatten() for key in keys]) for end in ends]
        assert torch.cosine_similarity(*changes, dim=0) > 0.8, part


@needs_cuda
@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("method", ["guess", "guess_e", "guess_plus", "barlow_twins"])
def test_a_step_and_its_views_never_wait(on_gpu, monkeypatch, method, precision):
    def watch_the_third_step(self, own_trainer, *_):
        torch.cuda.set_sync_debug_mode("error" if own_trainer.global_step == 2 else "default")

    monkeypatch.setattr(trainer.EpochSeeds, "on_train_batch_end", watch_the_third_step)
    keys = [f"method={method}", f"precision={precision}", "data.epoch_size=96", "max_epochs=1"]
    try:
        assert train("guess_cpu", *on_gpu, *keys).is_finished(0)
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_synced_norms_have_the_kernels_that_they_need(tmp_path):
    torch.multiprocessing.spawn(compare_all, (DEVICE, (tmp_path / "meeting").as_uri()), nprocs=2)


@needs_cuda
def test_a_network_that_overflows_fp16_is_embedded_in_fp32():
    layer = torch.nn.Linear(48, 2, bias=False, device="cuda")
    torch.nn.init.constant_(layer.weight, 2000)
    steps = Preprocessing(4, 4, (0, 0, 0), (1, 1, 1))
    forward = Forward(
        torch.nn.Sequential(torch.nn.Flatten(), layer), steps, layer.weight.device, "fast"
    )
    assert forward(np.full((3, 4, 4, 3), 255, np.uint8)).tolist() == [[96_000] * 2] * 3


def test_a_run_is_used_alike_on_the_gpu_and_the_cpu(on_gpu, images, tmp_path):
    path = train("guess_cpu", *on_gpu, "ensemble.size=2").path
    gpu, cpu = (guess_solo.load(path, [f"accelerator={kind}"]) for kind in (DEVICE, "cpu"))
    features = [model.embed(images / "val").embeddings for model in (gpu, cpu)]
    np.testing.assert_allclose(*features, atol=1e-5)
    assert (gpu.predict(images / "val").vote == cpu.predict(images / "val").vote).all()
    assert main(["report", str(path)]) == 0
    for kind in ("safetensors", "onnx"):
        assert gpu.export(kind, tmp_path / kind)[0].stat().st_size


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("architecture", ["c4", "fpn"])
def test_a_transfer_learns_masks(on_gpu, tmp_path, architecture, precision):
    path = train("barlow_twins_cpu", *on_gpu, "backbone.kwargs.width=16").path
    task = ["--task=segmentation", "--data=shapes", f"--out={tmp_path / 'out'}"]
    options = [f"architecture={architecture}", f"precision={precision}", "data.num_workers=0"]
    assert main(["transfer", str(path), *task, *options]) == 0
    assert json.loads((tmp_path / "out/metrics.json").read_text())["mask_ap50"] > 10


@pytest.mark.parametrize("precision", ["bf16-mixed", "16-mixed"])
@pytest.mark.parametrize("view", ["whole", "same"])
def test_a_student_learns_and_resumes_exactly(on_gpu, networks, view, precision):
    options = [*on_gpu, f"teacher.networks=[{networks['teacher']}]", "teacher.size=32"]
    options += [f"teacher.view={view}", f"precision={precision}", "deterministic=true"]
    unbroken = train("distil", *options, "name=unbroken", "max_epochs=8")
    with stopped_after_a_save(3):
        train("distil", *options, "max_epochs=8")
    run = train("distil", *options, "max_epochs=8")
    torch.use_deterministic_algorithms(False)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    first, *_, last = logged(run.block_path(0), "train_ssl_loss_epoch")
    assert last < first


def test_adapting_and_fine_tuning(networks, digits, tmp_path):
    labels, out = digits / "train", tmp_path / "run"
    chosen = {"backbone": networks["teacher"], "student": networks["student"], "size": 32}
    model = guess_solo.adapt(labels, out, labels, **chosen, minutes=0.4)
    assert next(model.backbones[0].parameters()).device.type == DEVICE
    assert model.evaluate(digits)["verdict"]["run"]["value"] > 50
    assert main(["report", str(out), f"--data={labels}"]) == 0
    assert main(["transfer", str(out), "--task=classification", f"--data={digits}"]) == 0


def test_descriptors_maps_and_strangeness(networks, digits, tmp_path):
    model = guess_solo.adapt(
        digits, tmp_path / "run", digits, backbone=networks["teacher"], size=64
    )
    on_cpu = guess_solo.load(model.path, ["accelerator=cpu"]).predict(digits / "val")
    result = model.predict(digits / "val", maps=tmp_path / "maps")
    assert next(model.backbones[0].parameters()).device.type == DEVICE
    assert (result.vote == on_cpu.vote).mean() > 0.95 and len(result.maps) == 120
    zeros = [(path, "zero") for path in digits.glob("train/digit 0/*")]
    assert model.predict(digits / "val", zeros).strangeness.std() > 0
