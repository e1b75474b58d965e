"""Everything runs on a device that is not the CPU, without mixing the two or waiting in a step."""

import json

import numpy as np
import pytest
import torch

import guess_solo
from guess_solo import callbacks
from guess_solo.cli import main
from guess_solo.config.views import View
from guess_solo.data.preprocessing import PlainImages
from guess_solo.features.encoder import Encoder, Runtime
from guess_solo.solo.lightning import pl
from guess_solo.training import trainer
from tests import stand_in
from tests.helpers import BASELINES, image_set, logged, train
from tests.processes import Forked

pytestmark = pytest.mark.skipif(not stand_in.REGISTER, reason="needs a torch after 2.9")

OURS = [
    "guess", "guess_e", "guess_plus", "barlow_twins_tuned", "barlow_twins_gaussian",
    "barlow_twins_autoencoder", "orbit_joint", "orbit_triplet", "orbit_encoder", "orbit_exemplar",
]  # fmt: skip
BRIEF = ["ensemble.size=2", "evaluation.probe_epochs=1", "evaluation.classifier=probe"]
METHODS = {name: [] for name in OURS} | BASELINES


def on_the_stand_in(work, *args):
    stand_in.install()
    work(*args)


def there(work, *args):
    return Forked(on_the_stand_in, work, *args).output()


def mix():
    ours = torch.ones(2).to(stand_in.NAME)
    assert (ours + torch.tensor(1.0)).sum().item() == 4
    assert stand_in.COUNTS == {"copies": 1, "waits": 1}
    with pytest.raises(RuntimeError, match="two devices"):
        ours + torch.ones(2)
    with pytest.raises((TypeError, RuntimeError)):
        ours.numpy()


def test_the_stand_in_is_strict_and_counts():
    there(mix)


def train_and_count(recipe, options):
    """From the end of an epoch's first step to that of its second."""
    seen, original = [], trainer.EpochSummary.on_train_batch_end

    def note(*args):
        original(*args)
        seen.append(stand_in.COUNTS.copy())

    trainer.EpochSummary.on_train_batch_end = note
    train(recipe, *options, "accelerator=auto")
    print(json.dumps(seen[1] - seen[0]))


def assert_as_on_the_cpu(recipe, options, tmp_path):
    counts = json.loads(there(train_and_count, recipe, options).splitlines()[-1])
    cpu = train(recipe, *options, "name=cpu").block_path(0)
    ours, theirs = (logged(own, "train_ssl_loss_epoch") for own in (tmp_path / "run/block-0", cpu))
    assert ours == pytest.approx(theirs, rel=0.02)
    return counts


@pytest.mark.parametrize("method", METHODS)
def test_a_method_learns_as_on_the_cpu_and_a_step_does_not_wait(tiny, tmp_path, method):
    options = [*tiny, f"method={method}", *METHODS[method]]
    counts = assert_as_on_the_cpu("guess_cpu", options, tmp_path)
    assert 3 <= counts["copies"] <= 5
    assert counts.get("waits", 0) == 0


def test_the_quick_recipe_does_too(tiny, tmp_path):
    options = [*tiny, "backbone.name=textured", "limit_train_batches=3"]
    assert "waits" not in assert_as_on_the_cpu("quick_cpu", options, tmp_path)


@pytest.mark.parametrize("view", ["whole", "same"])
def test_a_student_does_too(tiny, networks, tmp_path, view):
    teacher = [f"teacher.networks=[{networks['teacher']}]", "teacher.size=32"]
    options = [*(key for key in tiny if "proj_" not in key), *teacher, f"teacher.view={view}"]
    assert "waits" not in assert_as_on_the_cpu("distil", options, tmp_path)


def count_in_the_steps(options):
    """What the second step of the autoencoder's loop asks of the device, and the method's."""
    marks = {"autoencoder": [], "method": []}

    def noting(name, function):
        def call(*args):
            marks[name].append(stand_in.COUNTS.copy())
            result = function(*args)
            marks[name].append(stand_in.COUNTS.copy())
            return result

        return call

    callbacks._step = noting("autoencoder", callbacks._step)
    loop = pl.loops.optimization._AutomaticOptimization
    loop.run = noting("method", loop.run)
    train("guess_cpu", *options, "accelerator=auto")
    for name, counts in marks.items():
        if counts:
            assert not counts[3] - counts[2], name
            assert (counts[4] - counts[2]).keys() == {"copies"}, name  # Those of the next views.
    print(*(name for name in marks if marks[name]))


@pytest.mark.parametrize("method", ["guess", "guess method_kwargs.autoencoder=variational"])
def test_the_autoencoders_loop_and_the_step_neither_copy_nor_wait(tiny, method):
    printed = there(count_in_the_steps, [*tiny, *f"method={method}".split()])
    assert printed.endswith("autoencoder method\n")


def send_pixels():
    sent, dispatch = [], stand_in.dispatch

    def noting(func, args, kwargs):
        if func is torch.ops.aten._to_copy.default and not isinstance(args[0], stand_in.Held):
            sent.append((args[0].ndim, args[0].dtype))
        return dispatch(func, args, kwargs)

    stand_in.dispatch, device = noting, torch.device(stand_in.NAME, 0)
    view = View(crop_size=4, num_crops=1, mean=(0.5,) * 3, std=(0.2,) * 3)
    plain = PlainImages(image_set(np.ones((3, 4, 4, 3), np.uint8), [0, 0, 0]), view)
    [(inputs, _)] = plain.loader(3, 0, device)
    found = Encoder([torch.nn.Flatten()], plain.steps, Runtime(device)).embed(plain.images)
    assert torch.equal(inputs.cpu().flatten(1), found.vectors[0])
    assert [dtype for dimensions, dtype in sent if dimensions == 4] == [torch.uint8] * 2


def test_validating_and_embedding_send_bytes():
    there(send_pixels)


def use(run, images, out):
    torch.use_deterministic_algorithms(True)  # As a training with deterministic=true leaves it.
    model, cpu = (guess_solo.load(run, [f"accelerator={kind}", *BRIEF]) for kind in ("auto", "cpu"))
    assert isinstance(next(model.backbones[0].parameters()), stand_in.Held)
    np.testing.assert_allclose(*(m.embed(images).embeddings for m in (model, cpu)), atol=1e-5)
    assert (model.predict(images).vote == cpu.predict(images).vote).all()
    ours, theirs = (m.evaluate(untrained=True, shots=[2]) for m in (model, cpu))
    assert ours["knn"] == theirs["knn"]
    assert model.review(images).to_label
    assert main(["report", str(run), "accelerator=auto"]) == 0
    for kind in ("safetensors", "onnx", "onnx-classifier"):
        assert model.export(kind, out / kind)[0].stat().st_size


def test_a_run_is_used(run, images, tmp_path):
    there(use, run, images / "val", tmp_path)


def transfer(*args):
    assert main(["transfer", *map(str, args), "accelerator=auto"]) == 0
    assert stand_in.COUNTS["copies"] > 10


@pytest.mark.parametrize("task", ["segmentation", "classification"])
def test_a_transfer(run, images, tmp_path, task):
    keys = {
        "segmentation": ["--data=shapes", "max_steps=2"],
        "classification": [f"--data={images}", "max_epochs=1", "evaluation.probe_epochs=1"],
    }
    there(
        transfer,
        run,
        f"--task={task}",
        f"--out={tmp_path / 'out'}",
        *keys[task],
        "data.num_workers=0",
    )
    assert any((tmp_path / "out").glob("*.json"))
