import base64
import csv
import os
import shutil
import warnings

import pytest
import torch
from PIL import Image
from sklearn.datasets import load_digits

import guess_solo
from guess_solo.classify.heads.head import Head
from guess_solo.classify.review import choosing
from guess_solo.classify.review.outliers import reconstruction_error
from guess_solo.classify.review.suspects import suspects
from guess_solo.cli import main
from guess_solo.data.classes import Classes
from guess_solo.errors import InputError
from guess_solo.features import neighbours
from tests.helpers import in_chromium

PIXELS, LABELS = map(torch.from_numpy, load_digits(return_X_y=True))
ROWS = neighbours.unit(PIXELS.float())
DIGITS = Classes.of("0123456789x")
NONE = torch.full_like(LABELS, -1)


def table(path):
    with path.open(encoding="utf-8", errors="surrogateescape", newline="") as file:
        return list(csv.DictReader(file))


def accuracy(chosen):
    head = Head().fit(ROWS[chosen][None], DIGITS.targets(LABELS[chosen]))
    return (head.predict_proba(ROWS[None]).argmax(dim=1) == LABELS).float().mean()


def choose(rows, labels, budget):
    return choosing.choose(
        rows, labels, choosing.doubts(Head(), rows[None], labels, DIGITS)[0], budget
    )


def test_the_chosen_digits_teach_more_than_random_ones():
    first, gains = choose(ROWS, NONE, 15)
    second, _ = choose(ROWS, NONE.index_put([first], LABELS[first]), 15)
    assert len({*first.tolist(), *second.tolist()}) == 30 and (gains.diff() <= 0).all()
    random = (neighbours.sample_of(torch.arange(len(ROWS)), 30, seed) for seed in range(5))
    assert accuracy(torch.cat([first, second])) > max(map(accuracy, random))


def test_a_budget_may_exceed_what_is_considered_or_left(monkeypatch):
    monkeypatch.setattr(choosing, "AT_ONCE", 40)
    assert len(choose(ROWS, NONE, 90)[0].unique()) == 90
    assert sorted(choose(ROWS[[0] * 50], NONE[:50], 90)[0].tolist()) == list(range(50))
    assert not len(choose(ROWS, LABELS, 5)[0])


def test_swapped_labels_come_first_with_their_true_class():
    labels = torch.cat([(LABELS[:30] + 3) % 10, LABELS[30:599], torch.tensor([10])])
    likeliest, scores = suspects(Head(), ROWS[None, :600], labels, DIGITS)
    likeliest = likeliest.byte().argmax(dim=1)
    assert (scores.topk(30).indices < 30).sum() >= 27 <= (likeliest[:30] == LABELS[:30]).sum()
    assert (likeliest[-1], scores[-1]) == (10, 0)


def test_a_class_with_many_wrong_labels_does_not_hide_them():
    labels, planted = LABELS[:600].clone(), torch.nonzero(LABELS[:600] > 0)[:20, 0]
    labels[planted] = 0
    assert suspects(Head(), ROWS[None, :600], labels, DIGITS)[1][planted].median() > 0.9


@pytest.mark.parametrize("size", [3, 6])
def test_a_correct_class_that_is_too_small_to_learn_does_not_head_the_suspects(size):
    labels = LABELS[:600].clone()
    labels[:size], labels[100:105] = 10, (labels[100:105] + 3) % 10  # The rare one has any digit.
    scores = suspects(Head(), ROWS[None, :600], labels, DIGITS)[1]
    assert scores[:size].max() < 0.2 and sorted(scores.topk(5).indices) == [*range(100, 105)]


def test_rare_flaws_get_more_than_their_share_of_the_suggestions():
    flaws = torch.randn(600, 64, generator=torch.Generator().manual_seed(0)) / 8
    flaws[30:] = 0  # No two are alike, so none stands for others.
    features, labels = torch.cat([ROWS[:600], 2 * flaws], dim=1), NONE[:600]
    weights, _ = choosing.doubts(Head(), features[None], labels, DIGITS)
    assert (choosing.choose(neighbours.unit(features), labels, weights, 30)[0] < 30).sum() >= 6


def test_a_small_group_of_strangers_stands_apart():
    strangers = PIXELS[LABELS == 4][:10].view(-1, 8, 8).mT.flatten(1)
    scores = reconstruction_error(neighbours.unit(torch.cat([strangers, PIXELS]).float()))
    assert (scores.topk(len(scores) // 20).indices < 10).sum() >= 9


def test_the_index_finds_the_exact_neighbours(monkeypatch):
    exact = neighbours.neighbours(ROWS, 5)
    monkeypatch.setattr(neighbours, "MAX_EXACT", 100)
    found = neighbours.neighbours(ROWS, 5)
    assert (found.rows == exact.rows).float().mean() > 0.95
    assert not (found.rows == torch.arange(len(ROWS))[:, None]).any()


@pytest.fixture
def photos(images, tmp_path):
    """With a copy across the splits, and a red image that is labelled blue."""
    root = shutil.copytree(images, tmp_path / "photos")
    shutil.copy(root / "train/red/1.png", root / "val/red/copy.png")
    rows = [(f"photos/train/{c}/{k}.png", c) for c in ("blue", "green", "red") for k in range(8)]
    rows += [
        ("photos/train/red/9.png", "blue"),
        ("photos/val/red/copy.png", "red"),
        ("gone.png", "red"),
    ]
    (tmp_path / "labels.csv").write_text("path,label\n" + "".join(f"{p},{c}\n" for p, c in rows))
    return root


def test_a_round_of_labelling(run, photos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = ["review", str(run), "photos", "--data=labels.csv", "--budget=6", "--out=out"]
    assert main(command) == 0 == main(command)
    first = table(tmp_path / "out/suspect_labels.csv")[0]
    assert [*first.values()][:3] == [f"{photos}/train/red/9.png", "blue", "red"]
    copies = table(tmp_path / "out/duplicates.csv")
    assert [(r["group"], r["split"], r["across_splits"], r["labels_differ"]) for r in copies] == [
        ("1", "train", "True", "False"),
        ("1", "val", "True", "False"),
    ]
    assert len(table(tmp_path / "out/outliers.csv")) == 20

    path = tmp_path / "out/to_label.csv"
    chosen = [row["path"] for row in table(path)]
    path.write_text("path,label,score\n" + "".join(f"{p},{p.split('/')[-2]},1\n" for p in chosen))
    assert main(command) == 2
    assert main([*command, "--data=labels.csv,out/to_label.csv", "--budget=99", "--out=next"]) == 0
    left = {row["path"] for row in table(tmp_path / "next/to_label.csv")}
    assert len(left) == 67 - 26 - 6 and not left & set(chosen)
    assert main(["evaluate", str(run), "--data=labels.csv,out/to_label.csv"]) == 0


def test_images_in_memory_and_the_fewest(run, photos, tmp_path):
    model, files = guess_solo.load(run), sorted(photos.glob("train/*/*.png"))
    items = [
        (Image.open(file), file.parent.name if k % 2 else None) for k, file in enumerate(files)
    ]
    assert {int(row["path"]) % 2 for row in model.review(items, items).to_label} == {0}
    (result := model.review(files[:2])).save(tmp_path / "out")
    assert (len(result.to_label), result.suspect_labels, result.duplicates) == (2, [], [])
    for images, more in [(files[:1], {}), (files, {"budget": 0})]:
        with pytest.raises(InputError):
            model.review(images, **more)


def test_similar_images(run, photos, tmp_path, capsys):
    query = photos / "val/red/copy.png"
    words = ["review", str(run), str(photos / "train"), f"--similar={query}", "--budget=3"]
    assert main([*words, f"--out={tmp_path}"]) == 0 == main([*words, f"--out={tmp_path}"])
    noted = tmp_path / "noted/similar.csv"
    noted.parent.mkdir()
    noted.write_bytes((tmp_path / "similar.csv").read_bytes().rstrip() + b",my note\r\n")
    assert main([*words, f"--out={noted.parent}"]) == 2 and b"my note" in noted.read_bytes()
    rows = guess_solo.load(run).similar(Image.open(query), photos / "train", 3)
    assert rows[0] == {"path": f"{photos}/train/red/1.png", "score": pytest.approx(1, abs=1e-4)}
    assert [row["path"] for row in rows] == [row["path"] for row in table(tmp_path / "similar.csv")]
    assert all(
        "/red/" in row["path"] and row["path"] in capsys.readouterr().out for row in rows[:1]
    )


def test_the_page_shows_names_as_text(run, photos, tmp_path):
    hostile = '=1</script><img src=x onerror="alert(1)">猫'
    labels = tmp_path / "labels.csv"
    labels.write_text(labels.read_text().replace(",red", ',"' + hostile.replace('"', '""') + '"'))
    for k, file in enumerate(sorted(photos.glob("val/*/[0-9].png"))):
        file.rename(file.with_name(os.fsdecode(b'<b>"\xe9\n\xf0\x9f\x92\x80%d.png' % k)))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "Glyph")
        guess_solo.load(run).review(photos / "val", labels, 4).save(tmp_path / "out")

    with in_chromium(tmp_path / "out/review.html") as page:
        assert f"Is it {hostile}?" in page.inner_text("#suspect_labels")
        assert page.locator("#to_label img").count() == 4 and not page.locator("b, script").count()
        chart = base64.b64decode(page.get_attribute(".charts img", "src").partition(",")[2])
        assert "猫</text>" in chart.decode()
