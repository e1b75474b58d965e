import json
import shlex
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.torch
import timm
import torch
from PIL import Image
from sklearn.linear_model import LogisticRegression

import guess_solo
from guess_solo.classify.adapt import pace, schedule
from guess_solo.classify.adapt.options import AdaptOptions, ImageStats
from guess_solo.cli import main
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.splits import labelled_splits
from guess_solo.features import neighbours
from guess_solo.runs.folder import Run
from tests.helpers import in_chromium, same, stopped_after_a_save, train, weights
from tests.pretrained import write_digits

CPU = ["accelerator=cpu", "precision=32-true", "data.num_workers=0"]


def stand_in(patch):
    """A machine with a known pace, on which 0.25 minutes are 8 epochs of a few steps."""
    patch.setattr(schedule, "MIN_STEPS", 1)
    patch.setattr(pace, "seconds_a_step", lambda *_: 0.1)
    patch.setattr(pace, "seconds_an_image", lambda *_: 0.001)


@pytest.fixture(autouse=True)
def known_pace(monkeypatch, request):
    if not request.node.get_closest_marker("slow"):
        stand_in(monkeypatch)


def command(networks, images, out, *more):
    flags = [f"--out={out}", f"--backbone={networks['teacher']}", "--size=32"]
    return ["adapt", str(images), *flags, *CPU, *more]


def with_student(networks):
    return [f"--student={networks['student']}", "--minutes=0.25", "teacher.size=48"]


@pytest.fixture(scope="module")
def adapted(networks, digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("adapted") / "run"
    with pytest.MonkeyPatch.context() as patch:
        stand_in(patch)
        chosen = {"backbone": networks["teacher"], "student": networks["student"]}
        chosen |= {"size": 32, "minutes": 0.25}
        own = [*CPU, "teacher.size=48", "teacher.joined=true", "evaluation.probe_epochs=5"]
        guess_solo.adapt(digits / "train", out, digits / "train", **chosen, overrides=own)
    return out


def timms_features(network, size, paths):
    name, _, file = network.partition("=")
    model = timm.create_model(
        name, True, pretrained_cfg_overlay={"file": file}, num_classes=0, img_size=size
    )
    settings = timm.data.resolve_model_data_config(model) | {"input_size": (3, size, size)}
    prepare = timm.data.create_transform(**settings | {"crop_pct": 1})
    inputs = torch.stack([prepare(Image.open(path).convert("RGB")) for path in paths])
    return model.eval()(inputs).detach()


def share_right(model, folder):
    paths, votes = (predictions := model.predict(folder)).paths, predictions.vote
    return np.mean([f"/{vote}/" in path for path, vote in zip(paths, votes, strict=True)])


def test_with_no_minutes_it_is_timms_network_and_its_hint_runs(networks, digits, tmp_path, capsys):
    out = tmp_path / "it's a run"
    assert main(command(networks, digits / "val", out, "--minutes=0")) == 0
    assert main(shlex.split(capsys.readouterr().err.rpartition("guess-solo ")[2])) == 0
    stored = np.load(out / "features.npz")
    expected = timms_features(networks["teacher"], 32, stored["paths"])
    np.testing.assert_allclose(stored["embeddings"], expected, atol=1e-4)
    for words in (["report"], ["export", "--format=timm", f"--out={tmp_path / 'weights.pt'}"]):
        assert main([words[0], str(out), *words[1:]]) == 0


def test_a_joined_result_is_the_teacher_beside_the_student(adapted, networks, digits):
    joined = guess_solo.load(adapted).embed(digits / "train")
    teacher, student = torch.from_numpy(joined.embeddings).split([64, 96], dim=1)
    theirs = timms_features(networks["teacher"], 48, joined.paths)
    assert torch.cosine_similarity(teacher, theirs - theirs.mean(dim=0)).min() > 0.95
    alone = guess_solo.load(adapted, ["teacher.joined=false"]).embed(digits / "train").embeddings
    centre = weights(Run(adapted).checkpoint_path(0))["statistics.running_mean"]
    assert torch.cosine_similarity(student, torch.from_numpy(alone) - centre).min() > 0.95
    torch.testing.assert_close(student.square().sum(dim=1), torch.full((200,), 0.4))


def test_the_verdict_is_against_the_frozen_teacher(adapted, networks, digits, tmp_path):
    stored = guess_solo.load(adapted).evaluate(digits / "train")["verdict"]
    assert stored["scoring"] == "cross-validation" and stored["run"]["value"] > 50
    chosen = {"backbone": networks["teacher"], "size": 48, "minutes": 0}
    frozen = guess_solo.adapt(
        digits, tmp_path / "frozen", **chosen, overrides=["evaluation.probe_epochs=1"]
    )
    ours, theirs = (
        guess_solo.load(adapted).evaluate(digits)["verdict"],
        frozen.evaluate()["verdict"],
    )
    assert ours["start"]["value"] == pytest.approx(theirs["run"]["value"], abs=1)
    assert ours["run"]["value"] != ours["start"]["value"]
    share = share_right(guess_solo.load(adapted), digits / "val")
    assert 100 * share == pytest.approx(ours["run"]["value"])


def test_a_frozen_run_just_gets_its_score(networks, digits, tmp_path, capsys):
    words = command(networks, digits / "val", tmp_path / "run", "--minutes=0", f"--data={digits}")
    assert main([*words, "evaluation.probe_epochs=1"]) == 0
    printed = capsys.readouterr().err
    assert "Linear probe" not in printed and "protocols" not in printed
    verdict = guess_solo.load(tmp_path / "run").evaluate(digits)["verdict"]
    assert (verdict["start"], verdict["difference"], verdict["answer"]) == (
        None,
        None,
        "not trained",
    )
    assert verdict["run"]["value"] > 50 and "starting weights" not in printed
    assert f"{verdict['run']['value']:.1f}" in printed


def test_the_classifier_is_a_logistic_regression_on_the_labels_alone(adapted, digits, tmp_path):
    model = guess_solo.load(shutil.copytree(adapted, tmp_path / "run"))
    known = model.embed(few := write_digits(tmp_path / "few", range(10)))
    mean = known.embeddings.mean(axis=0)
    length = np.sqrt(np.square(known.embeddings - mean).sum(axis=1).mean())
    plain = LogisticRegression(C=100, max_iter=1000).fit(
        (known.embeddings - mean) / length, range(10)
    )
    expected = plain.predict_proba((model.embed(digits / "val").embeddings - mean) / length)
    np.testing.assert_allclose(
        model.predict(digits / "val", few).probabilities, expected, atol=0.01
    )
    with pytest.raises(InputError, match="logistic"):
        guess_solo.load(adapted, ["evaluation.classifier=spreading"])


def test_a_frozen_run_takes_or_refuses_new_keys(networks, digits, tmp_path, capsys):
    words, run = (
        command(networks, digits / "val", tmp_path / "run", "--minutes=0"),
        Run(tmp_path / "run"),
    )
    assert (
        main([*words, "augmentations.0.mean=[0,0,0]"])
        == 0
        == main([*words, "evaluation.classifier=probe"])
    )
    cfg = run.read_config()
    assert (cfg.evaluation.classifier, cfg.augmentations[0].mean) == ("probe", (0, 0, 0))
    for key in (
        "augmentations.0.crop_size=48",
        "data.framing=centre",
        "data.bands.pick=[0]",
        "ensemble.size=2",
    ):
        assert main([*words, key]) == 2 and key.partition("=")[0] in capsys.readouterr().err
    assert main(command(networks, digits / "train", run.path, "--minutes=0")) == 2
    assert run.read_config() == cfg


def test_one_label_a_class_predicts_but_cannot_tell(networks, digits, tmp_path, capsys):
    few = write_digits(tmp_path / "few", range(10))
    assert (
        main(command(networks, digits / "val", tmp_path / "run", "--minutes=0", f"--data={few}"))
        == 0
    )
    output = capsys.readouterr().err
    assert "too few labels to tell" in output
    assert main(shlex.split(output.rpartition("guess-solo ")[2])) == 0


def test_it_continues_and_repeats_under_its_stored_choices(networks, digits, tmp_path, monkeypatch):
    run = Run(tmp_path / "run")
    words = command(networks, digits / "val", run.path, *with_student(networks))
    with stopped_after_a_save(2):
        main(words)
    monkeypatch.setattr(pace, "seconds_a_step", lambda *_: 9)
    assert main(words) == 0
    repeated = train(run.config_path, "name=repeated")
    assert same(weights(run.checkpoint_path(0)), weights(repeated.checkpoint_path(0)))
    for change in ("--minutes=3", "--student=resnet18", "seed=1"):
        assert main([*words, change]) == 2
    assert main(command(networks, digits / "train", run.path, *with_student(networks))) == 2
    assert main(command(networks, digits / "val", repeated.path, *with_student(networks))) == 2


def test_a_student_learns_the_descriptors(networks, digits, tmp_path):
    assert main(command(networks, digits / "val", tmp_path / "run", *with_student(networks))) == 0
    run = Run((tmp_path / "run").rename(tmp_path / "moved"))
    checkpoint = torch.load(run.checkpoint_path(0))
    [targets] = (state["kept"] for state in checkpoint["callbacks"].values() if "kept" in state)
    taught = torch.from_numpy(
        guess_solo.load(f"{run.path}/teacher").embed(digits / "val").embeddings
    )
    units = (neighbours.unit(x.float()) for x in (targets, taught, taught[:, :64]))
    products = [(x @ x.T).flatten() for x in units]
    _, with_all, with_own = torch.stack(products).corrcoef()[0]
    assert with_all > max(0.85, with_own)  # The targets are folded and standardised.
    assert main(["report", str(run.path)]) == 0
    assert guess_solo.load(run.path).embed(digits / "val").embeddings.shape == (120, 96)


def test_a_student_with_too_few_steps_stays_as_it_was(networks, digits, tmp_path, monkeypatch):
    monkeypatch.setattr(schedule, "MIN_STEPS", 100)
    words = command(networks, digits / "val", tmp_path / "run", *with_student(networks))
    assert main(words) == 0 == main(words)
    start = safetensors.torch.load_file(networks["student"].partition("=")[2])
    kept = weights(Run(tmp_path / "run").checkpoint_path(0), "backbone.")
    assert same(kept, {key: start[key] for key in kept})


@pytest.mark.parametrize(
    ("count", "side", "minutes", "sizes", "images"),
    [
        (6000, 64, 10, (224, 64), range(6000, 6001)),
        (900_000, 224, 10, (224, 96), range(10_000, 15_000)),
        (3000, 32, 2, (224, 64), range(3000, 3001)),
    ],
)
def test_the_schedule_fills_the_minutes(
    networks, digits, tmp_path, count, side, minutes, sizes, images
):
    options = AdaptOptions(
        backbone=networks["teacher"], student=networks["student"], minutes=minutes, overrides=CPU
    )
    plan = schedule.choose_schedule(
        Run(tmp_path), data_of(digits), options, ImageStats(count, side, 0.002)
    )
    assert (plan.cfg.teacher.size, plan.cfg.augmentations[0].crop_size) == sizes
    assert plan.images in images and (plan.cfg.data.max_orbits or count) == plan.images
    assert plan.steps * 0.112 + plan.images * 0.005 == pytest.approx(60 * minutes - 13, abs=4)
    assert plan.seconds == pytest.approx(60 * minutes, abs=3)


def test_a_few_images_are_not_gone_over_for_ever(networks, digits, tmp_path):
    options = AdaptOptions(
        backbone=networks["teacher"], student=networks["student"], overrides=CPU
    ).settled()
    plan = schedule.choose_schedule(Run(tmp_path), data_of(digits), options, ImageStats(20, 64, 0))
    assert (plan.steps, plan.cfg.optimizer.batch_size) == (60, 20) and plan.seconds < 30


def test_without_the_hub_it_names_the_other_ways(digits, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise ConnectionError("no route")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", refuse)
    for minutes in (0, None):
        with pytest.raises(InputError, match=r"(?s)no route.*NAME=FILE.*from scratch"):
            guess_solo.adapt(digits, tmp_path / "run", backbone="test_vit", minutes=minutes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("--minutes=-1", "minutes=-1"),
        ("--minutes=nan", "minutes=nan"),
        ("--backbone=resnet81", "Did you mean resnet18"),
        ("--data=nowhere.csv", "no folder or file"),
        ("--out={images}", "holds other files"),
        ("--backbone={student}", "Name the backbone too"),
        ("--backbone=test_vit={student}", "do not fit test_vit"),
    ],
)
def test_refusals(networks, digits, tmp_path, capsys, change, message):
    change = change.format(images=digits, student=networks["student"].partition("=")[2])
    assert main(command(networks, digits, tmp_path / "run", change)) == 2
    assert message in capsys.readouterr().err and not (tmp_path / "run").exists()


def test_the_report_shows_the_verdict(adapted, digits, tmp_path):
    labels = shutil.copytree(digits / "val", tmp_path / "labels")
    (labels / "digit 0").rename(labels / "<b>$0$ & [red]")
    assert (
        main(["report", str(adapted), f"--data={labels}", f"--out={tmp_path / 'page.html'}"]) == 0
    )
    assert len(Run(adapted).snapshots(0)) == 3
    with in_chromium(tmp_path / "page.html") as page:
        text = page.inner_text("body")
    assert "<b>$0$ & [red]" in text and "starting weights" in text
    assert "Accuracy as training went" in text and "Confusion matrix" in text


def test_one_onnx_file_names_the_class_that_predict_does(adapted, digits, tmp_path):
    model = guess_solo.load(adapted)
    [file] = model.export("onnx-classifier", tmp_path / "model.onnx")
    session, paths = onnxruntime.InferenceSession(file), sorted(digits.glob("val/*/*"))[::8]
    sizes = [(8, 8), (48, 48), (301, 200), (97, 130), (1, 1), (5, 400), (49, 48), (51, 48)]
    pictures = [
        Image.open(path).convert("RGB").resize(sizes[k % len(sizes)])
        for k, path in enumerate(paths)
    ]
    expected = model.predict(pictures)
    labels, shares, confidence, _ = zip(
        *(session.run(None, {"pixels": np.asarray(p)}) for p in pictures), strict=True
    )
    assert np.concatenate(labels).tolist() == expected.vote.tolist() and len(set(expected.vote)) > 4
    np.testing.assert_allclose(shares, expected.probabilities, atol=0.01)
    np.testing.assert_allclose(confidence, expected.confidence, atol=0.01)


def test_other_formats_hold_the_student(adapted, tmp_path):
    file, *_ = guess_solo.load(adapted).export("timm", tmp_path / "student.pt")
    assert same(torch.load(file), weights(Run(adapted).checkpoint_path(0), "backbone."))


def test_fine_tuning_beats_the_probe_on_held_out_images(tiny, digits, tmp_path):
    source, out = train("barlow_twins_cpu", *tiny, "max_steps=1"), tmp_path / "tuned"
    words = ["transfer", str(source.path), "--task=classification", f"--data={digits / 'train'}"]
    more = [
        "max_epochs=6",
        "optimizer.lr=0.1",
        "evaluation.classifier=probe",
        "evaluation.probe_epochs=20",
    ]
    assert main([*words, f"--out={out}", *CPU, *more]) == 0
    verdict = json.loads((out / "evaluation.json").read_text())["verdict"]
    assert (verdict["scoring"], verdict["images"]) == ("held out", 40)
    assert guess_solo.load(out).evaluate(digits)["verdict"]["answer"] == "better"
    assert share_right(guess_solo.load(out), digits / "val") > 0.5
    assert main([*words, f"--out={source.path}"]) == main([*words, f"--out={digits}"]) == 2


def test_labels_that_trained_a_network_are_never_scored(tiny, digits, tmp_path):
    source, out = train("barlow_twins_cpu", *tiny, "max_steps=1"), tmp_path / "tuned"
    labels = write_digits(tmp_path / "labels", range(100))
    words = ["transfer", str(source.path), "--task=classification", f"--data={labels}", *CPU]
    assert main([*words, f"--out={out}", "max_steps=1", "evaluation.probe_epochs=1"]) == 0
    trained = set(load_splits(Run(out).read_config().data)[0].names())
    write_digits(labels, range(100, 200))
    fifth = set(labelled_splits(data_of(labels))[1].names())
    report = guess_solo.load(out).evaluate(labels)
    assert report["verdict"]["images"] == len(fifth - trained) < len(fifth)


def test_a_joined_run_stays_joined_when_it_is_fine_tuned(adapted, digits, tmp_path):
    words = ["transfer", str(adapted), "--task=classification", f"--data={digits}", *CPU]
    assert main([*words, f"--out={tmp_path}", "max_steps=3", "evaluation.probe_epochs=1"]) == 0
    assert guess_solo.load(tmp_path).backbones[0].num_features == 64 + 96
    tuned = json.loads((tmp_path / "evaluation.json").read_text())["verdict"]
    assert (
        tuned["start"]["value"]
        == guess_solo.load(adapted).evaluate(digits)["verdict"]["run"]["value"]
    )
