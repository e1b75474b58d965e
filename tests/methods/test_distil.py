import shutil

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from PIL import Image

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.losses.distillation import distillation_errors
from guess_solo.models.sizes import resized
from guess_solo.models.teachers import Teachers
from guess_solo.runs.folder import Run
from tests.helpers import assert_learnt, logged, same, stopped_after_a_save, train, weights
from tests.processes import on_two_ranks


@pytest.fixture
def taught(tiny, networks):
    return [*tiny, f"teacher.networks=[{networks['teacher']}]", "teacher.size=32"]


def kept_by(run):
    return torch.load(run.checkpoint_path(0))["callbacks"]["Preparation"]["kept"].float()


def standardised(features):
    features = F.normalize(features - features.mean(dim=0))
    return (features - features.mean(dim=0)) / features.std(dim=0, correction=0)


def test_the_errors_follow_their_definition():
    features, predictions, targets = torch.randn(3, 6, 4, dtype=torch.double)
    ours, theirs = features - features.mean(dim=0), targets - targets.mean(dim=0)
    gaps = [
        F.cosine_similarity(ours[i], ours[j], 0) - F.cosine_similarity(theirs[i], theirs[j], 0)
        for i in range(6)
        for j in range(6)
    ]
    expected = (predictions - targets).square().mean(), torch.stack(gaps).square().mean()
    torch.testing.assert_close(distillation_errors(features, predictions, targets), expected)


@pytest.mark.parametrize("size", [7, (40, 19)])
def test_resizing_is_torchs(size):
    images = torch.rand(2, 3, 16, 20)
    expected = F.interpolate(images, size, mode="bicubic", antialias=True)
    torch.testing.assert_close(resized(images, size), expected)


def test_the_kept_features_are_timms_and_are_computed_once(taught, networks, images, monkeypatch):
    seen, raw = [], Teachers.raw
    monkeypatch.setattr(Teachers, "raw", lambda self, x: seen.append(len(x)) or raw(self, x))
    with stopped_after_a_save():
        train("distil", *taught)
    run = train("distil", *taught)
    assert sum(seen) == 48
    assert_learnt(run)

    name, _, file = networks["teacher"].partition("=")
    theirs = timm.create_model(
        name, True, pretrained_cfg_overlay={"file": file}, num_classes=0, img_size=32
    )
    settings = timm.data.resolve_model_data_config(theirs) | {
        "input_size": (3, 32, 32),
        "crop_pct": 1,
    }
    prepare = timm.data.create_transform(**settings)
    inputs = torch.stack(
        [prepare(Image.open(path).resize((32, 32))) for path in sorted(images.glob("train/*/*"))]
    )
    expected = standardised(theirs.eval()(inputs).detach())
    torch.testing.assert_close(kept_by(run), expected, atol=0.01, rtol=0.01)


@pytest.mark.parametrize(("view", "precision"), [("whole", "bf16-mixed"), ("same", "32-true")])
def test_a_student_learns_and_resumes_exactly_without_the_teachers_file(
    taught, networks, tmp_path, view, precision
):
    file = shutil.copy(networks["teacher"].partition("=")[2], tmp_path / "copy.safetensors")
    options = [*taught, f"teacher.networks=[test_vit={file}]", f"teacher.view={view}"]
    options += [f"precision={precision}", "max_epochs=6", "optimizer.lr=0.2"]
    unbroken = train("distil", *options, "name=unbroken")
    with stopped_after_a_save(2):
        train("distil", *options)
    file.unlink()
    run = train("distil", *options)
    assert same(weights(run.checkpoint_path(0)), weights(unbroken.checkpoint_path(0)))
    first, *_, last = logged(unbroken.block_path(0), "train_prediction_epoch")
    assert last < 0.8 * first


def test_an_ensemble_and_a_timm_model_teach_one_block(taught, networks, run, images):
    alone = train("distil", *taught, f"teacher.networks=[{run}]", "teacher.size=null", "name=alone")
    blocks = np.split(guess_solo.load(run).embed(images / "train").embeddings, 3, axis=1)
    expected = torch.cat([standardised(torch.from_numpy(own)) for own in blocks], dim=1)
    assert (kept_by(alone) - expected)[:, expected.isfinite().all(dim=0)].abs().median() < 0.01

    student = train("distil", *taught, f"teacher.networks=[{run},{networks['teacher']}]")
    timms = kept_by(train("distil", *taught, "name=timm"))
    torch.testing.assert_close(kept_by(student)[:, 3 * 32 :], timms, atol=0.01, rtol=0)
    shutil.rmtree(run)
    assert main(["report", str(student.path)]) == 0


def test_a_teacher_can_give_guess_its_target(taught):
    run = train("guess_cpu", *taught, "method_kwargs.target=teacher")
    assert min(logged(run.block_path(0), "train_target_rms")) > 0.05


def test_two_ranks_keep_what_one_does(taught, tmp_path):
    taught.remove("backbone.kwargs.width=4")
    taught += ["backbone.name=test_vit", "augmentations.0.crop_size=16"]  # It has no BatchNorm.
    on_two_ranks(train, "distil", *taught, "devices=2", "optimizer.batch_size=8", cwd=tmp_path)
    two, one = Run(tmp_path / "run"), train("distil", *taught, "name=one")
    torch.testing.assert_close(kept_by(two), kept_by(one), atol=0.01, rtol=0.01)
    losses = [logged(run.block_path(0), "train_ssl_loss_epoch") for run in (two, one)]
    assert losses[0] == pytest.approx(losses[1], rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("teacher.networks=[]", "Name a timm model"),
        ("teacher.networks=[resnet81]", "Did you mean resnet18"),
        ("teacher.networks=[./nowhere]", "not a run folder"),
        ("teacher.networks=[test_vit=gone.safetensors]", "There is no file"),
        ("teacher={networks: [], joined: true}", "teacher.joined needs"),
        ("max_epochs=0", "1 or more"),
    ],
)
def test_refusals(taught, change, message):
    with pytest.raises(InputError, match=message):
        train("distil", *taught, change)
