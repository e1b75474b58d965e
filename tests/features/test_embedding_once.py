"""An image goes through a network once, whichever commands ask for it."""

import os
import shutil
import zipfile

import numpy as np
import pytest
from PIL import Image, ImageOps
from timm.layers import PatchEmbed
from timm.models import ResNet, VisionTransformer

import guess_solo
from guess_solo import messages
from guess_solo.classify import patches
from guess_solo.classify.report import gathering as reporting
from guess_solo.cli import main
from guess_solo.features import digests, encoder, forward
from guess_solo.models.small import NarrowNet
from tests.classify.adapt.test_adapt import command, stand_in, with_student
from tests.helpers import Stopped, counting_passes, stopped_after_a_save, write_images
from tests.pretrained import write_digits


@pytest.fixture
def photos(tmp_path, monkeypatch):
    """60 digits, of which labels.csv has 40."""
    monkeypatch.chdir(tmp_path)
    files = sorted(write_digits(tmp_path / "photos", range(60)).glob("*/*"))
    rows = (f"{file},{file.parent.name}\n" for file in files if int(file.stem) < 40)
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(rows))
    return tmp_path / "photos"


def use(*names):
    words = {
        "predict": "predict run photos --out out.csv",
        "review": "review run photos --out review",
        "evaluate": "evaluate run",
        "report": "report run --data labels.csv",
        "embed": "embed run photos --out out.npz",
    }
    for name in names:
        assert main([*words[name].split(), "evaluation.probe_epochs=1"]) == 0


@pytest.mark.parametrize("flags", [[], ["--minutes=0"]])
def test_every_command_together_takes_one_pass(networks, photos, capsys, monkeypatch, flags):
    monkeypatch.setattr(patches, "MAX_IMAGES", 25)
    words = command(networks, photos, "run", *flags, "--data=labels.csv")
    with counting_passes(PatchEmbed) as seen:
        assert main([*words, "evaluation.probe_epochs=1"]) == 0
        use("predict", "review", "evaluate", "embed")
        assert len(seen) == 60
        use("report")  # The few images that it shows with a heat map go through again, once.
        shown = reporting.MISTAKES + reporting.RIGHT_ANSWERS
        assert 0 < (mapped := len(seen) - 60) <= shown * (2 if flags else 1)  # With a blank each.
        use("report")
        for number, go_on in enumerate(
            [lambda: main(words), lambda: use("predict"), lambda: use("review")]
        ):
            write_digits(photos, range(60 + 3 * number, 63 + 3 * number))
            capsys.readouterr()
            assert not go_on() and "Embedded 3 new image(s)" in capsys.readouterr().err
        assert len(seen) == 69 + mapped


def test_a_teacher_serves_the_run_its_start_and_its_snapshots(
    networks, photos, monkeypatch, capsys
):
    stand_in(monkeypatch)
    words = command(networks, photos, "run", *with_student(networks), "teacher.joined=true")
    with stopped_after_a_save():
        main(words)
    write_digits(photos, range(60, 62))
    assert main(words) == 0 and "2 image(s) have been added" in capsys.readouterr().err
    with counting_passes(VisionTransformer) as teacher, counting_passes(ResNet) as student:
        assert main([*words, "--data=labels.csv", "evaluation.probe_epochs=1"]) == 0
        use("predict", "review", "evaluate", "embed")
        assert len(teacher) == len(student) == 60
        use("report")  # Its heat maps do not call the whole network.
    assert len(teacher) == 60


def passes(model, images):
    with counting_passes(NarrowNet) as seen:
        return model.embed(images).embeddings, len(seen) // len(model.backbones)


@pytest.mark.parametrize("settled", [0, 10**12])
def test_images_are_known_by_their_content(run, photos, tmp_path, monkeypatch, settled):
    monkeypatch.setattr(digests, "SETTLED_NANOSECONDS", settled)
    first, count = passes(guess_solo.load(run), photos)
    model = guess_solo.load(shutil.move(run, tmp_path / "elsewhere"))
    archive = shutil.make_archive(tmp_path / "packed", "zip", photos)
    for place in (photos, shutil.copytree(photos, tmp_path / "copy"), archive):
        again, more = passes(model, place)
        assert (count, more) == (60, 0) and np.array_equal(again, first)

    Image.linear_gradient("L").save(file := tmp_path / "ramp.bmp")
    before, status = passes(model, file)[0], file.stat()
    ImageOps.flip(Image.open(file)).save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))  # Of the same size and time.
    after, more = passes(model, file)
    assert more == 1 and not np.allclose(before, after)
    with zipfile.ZipFile(archive, "a") as packed:
        packed.writestr("digit 0/new.bmp", file.read_bytes() + b"\0")
    assert passes(model, archive)[1] == 1


def test_copies_go_once_and_a_lone_frame_is_not_kept(run, photos):
    model, picture = guess_solo.load(run), Image.linear_gradient("L")
    assert [passes(model, picture)[1] for _ in range(2)] == [1, 1]
    assert [passes(model, [picture] * 3)[1] for _ in range(2)] == [1, 0]


def test_networks_that_a_caller_changes_give_other_features(run, photos):
    before = (model := guess_solo.load(run)).embed(photos).embeddings
    next(model.backbones[1].parameters()).data.neg_()
    after = model.embed(photos).embeddings
    assert np.array_equal(after[:, :32], before[:, :32]) and not np.allclose(after, before)
    assert np.array_equal(guess_solo.load(run).embed(photos).embeddings, before)


def test_a_stopped_command_loses_one_batch_and_a_damaged_store_only_time(run, photos, monkeypatch):
    monkeypatch.setattr(forward, "PIXELS_A_BATCH", 1)
    model, calls = guess_solo.load(run, ["ensemble.size=1"]), []

    def stop_at_the_third(*_):
        calls.append(1)
        if len(calls) == 3:
            raise Stopped

    with model.backbones[0].register_forward_hook(stop_at_the_third), pytest.raises(Stopped):
        model.embed(photos)
    features, count = passes(model, photos)
    assert count == 60 - 2 * forward.MIN_BATCH
    (run / "features.sqlite").write_bytes(b"damaged" * 1000)
    assert [passes(model, photos)[1] for _ in range(2)] == [60, 0]
    np.testing.assert_allclose(model.embed(photos).embeddings, features, atol=1e-6)


def test_a_file_that_changes_during_the_work_is_not_stored(run, tmp_path, monkeypatch):
    write_images(tmp_path / "few", per_class=1)
    file, look = tmp_path / "few/red/0.png", encoder.file_digests
    original, model = file.read_bytes(), guess_solo.load(run)

    def look_and_edit(*args):
        found = look(*args)
        shutil.copyfile(tmp_path / "few/blue/0.png", file)
        return found

    with monkeypatch.context() as patch:
        patch.setattr(encoder, "file_digests", look_and_edit)
        blue = model.embed(file).embeddings
    file.write_bytes(original)
    assert not np.allclose(model.embed(file).embeddings, blue)


def test_a_second_review_repeats_no_search_and_long_work_shows_progress(
    run, photos, monkeypatch, capsys
):
    monkeypatch.setattr(messages, "QUIET_SECONDS_OF_A_LOOP", 0)
    shutil.copy(photos / "digit 0/0.png", photos / "digit 0/copy.png")
    words = ["review", str(run), str(photos), "--data=labels.csv", "--out=out"]
    assert main(words) == 0
    shown, first = capsys.readouterr().err, (photos.parent / "out/duplicates.csv").read_text()
    assert "Embedding images: 30 of 61" in shown and "Looking for copies: 30 of 61" in shown
    monkeypatch.setattr("guess_solo.classify.review.lists._copies", None)
    monkeypatch.setattr("guess_solo.classify.review.page.tsne", None)
    assert main(words) == 0
    assert (photos.parent / "out/duplicates.csv").read_text() == first and "copy.png" in first
