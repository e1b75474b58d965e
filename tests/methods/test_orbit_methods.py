import pytest
import torch

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.losses import orbit_loss
from tests.helpers import build, logged, random_batch, same, train, weights, write_orbits


@pytest.fixture
def on_orbits(tiny, tmp_path):
    write_orbits(tmp_path / "orbits", per_class=8)
    source = [f"data.train_path={tmp_path / 'orbits'}", "data.val_path=null"]
    return [*tiny, *source, "data.orbits=files", "data.val_fraction=0.25"]


@pytest.mark.parametrize(
    ("recipe", "first", "second"),
    [("orbit_joint", 0.1, 1), ("orbit_triplet", 1, 0), ("orbit_encoder", 0, 1)],
)
def test_each_method_is_a_case_of_the_joint_loss(tiny, recipe, first, second):
    model = build(recipe, *tiny)
    _, (x_a, x_b), labels = random_batch()
    orbits, canonical = torch.arange(16) // 2, x_a.flip(0)
    model.training_step((orbits, [x_a, x_b, canonical][: 2 + second], labels), 0)

    z_a, z_b = model.backbone(x_a), model.backbone(x_b)
    assert (model.decoder is not None) == bool(second)
    outputs = model.decoder(torch.cat([z_a, z_b])) if second else None
    expected = orbit_loss(
        *(z_a, z_b, orbits, outputs, canonical.repeat(2, 1, 1, 1)),
        margin=model.options.margin * 32,
        triplet_weight=first,
        reconstruction_weight=second,
    )
    torch.testing.assert_close(model.logged["train_ssl_loss"], expected)


@pytest.mark.parametrize(
    "recipe", ["orbit_joint", "orbit_triplet", "orbit_encoder", "orbit_exemplar"]
)
def test_it_learns_from_folders_and_has_a_report(on_orbits, recipe):
    run = train(recipe, *on_orbits, "max_epochs=6", "optimizer.lr=0.1")
    first, *_, last = logged(run.block_path(0), "train_ssl_loss_epoch")
    assert last < 0.9 * first
    if recipe in ("orbit_joint", "orbit_exemplar"):
        assert main(["report", str(run.path)]) == 0
        page = (run.path / "report.html").read_text()
        assert ("Rectified images" in page) == (recipe == "orbit_joint")


def test_labels_do_not_reach_the_backbone(tiny, images, tmp_path):
    runs, files = [], sorted(images.glob("train/*/*"))
    for name, labels in {"true": sorted(16 * "abc"), "mixed": 16 * "abc"}.items():
        lines = [f"{file},{label}" for file, label in zip(files, labels, strict=True)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["path,label", *lines]))
        source = [f"data.train_path={tmp_path / name}.csv", "data.val_path=null"]
        runs.append(train("orbit_joint", *tiny, *source, f"name={name}"))
    assert same(*(weights(run.checkpoint_path(0), "backbone.") for run in runs))


def test_an_ensemble_resumes_and_exports(tiny, tmp_path):
    steady = [*tiny, "method=orbit_joint", "scheduler.name=none"]
    whole = train("guess_cpu", *steady, "ensemble.size=2", "checkpoint.keep_prev=true")
    assert whole.read_config().data.orbits == "affine"
    start = f"resume_from_checkpoint={whole.block_path(0) / 'epoch-0.ckpt'}"
    resumed = train("guess_cpu", *steady, "name=resumed", start)
    assert same(weights(whole.checkpoint_path(0)), weights(resumed.checkpoint_path(0)))
    [file, *_] = guess_solo.load(whole.path).export("safetensors", tmp_path / "model", block=1)
    assert file.stat().st_size


@pytest.mark.parametrize(
    "method", [["method=guess"], ["method=simclr", "method_kwargs.temperature=0.1"]]
)
def test_other_methods_draw_their_views_from_orbits(on_orbits, method):
    plain = [*on_orbits, *method, "data.val_fraction=null", "max_epochs=1"]
    runs = [train("guess_cpu", *plain, f"name=a{x}", f"data.orbits={x}") for x in ("files", "null")]
    assert not same(*(weights(run.checkpoint_path(0), "backbone.") for run in runs))


def test_regrouped_images_do_not_continue_a_run(tiny, images, tmp_path):
    def on_listing(size):
        files = sorted(images.glob("train/*/*.png"))
        lines = [f"{file},{index // size}" for index, file in enumerate(files)]
        (tmp_path / "list.csv").write_text("\n".join(["path,orbit", *lines]))
        source = [f"data.train_path={tmp_path / 'list.csv'}", "data.val_path=null"]
        train("orbit_triplet", *tiny, *source, "data.orbits=files")

    with pytest.raises(InputError, match="one orbit"):
        on_listing(99)
    on_listing(2)
    with pytest.raises(InputError, match="regrouped"):
        on_listing(3)
