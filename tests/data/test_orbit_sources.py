import numpy as np
import pytest
import torch
from PIL import Image

from guess_solo.config.data import Affine, Data
from guess_solo.config.views import View
from guess_solo.data import affine
from guess_solo.data.reading import readable
from guess_solo.data.splits import load_splits
from guess_solo.data.streams import Streams
from guess_solo.data.views import views_of
from guess_solo.errors import InputError
from tests.helpers import image_set, images_at, write_orbits


def from_listing(folder, text):
    (folder / "list.csv").write_bytes(text.encode())
    return images_at(folder / "list.csv", has_orbits=True)


def files(root, **more):
    return Data.parse({"dataset": "custom", "train_path": str(root), "orbits": "files", **more})


def test_a_folder_is_an_orbit_and_the_one_above_it_a_class(tmp_path):
    write_orbits(tmp_path, per_class=2)
    images = images_at(tmp_path, has_orbits=True)
    assert images.classes == ["blue", "green", "red"] and images.count_orbits() == 6
    assert all(
        path.endswith("2-canonical.png") for path in images.select(images.canonical_rows()).names()
    )
    assert images_at(tmp_path / "red", has_orbits=True).classes == []


@pytest.mark.parametrize(
    "text",
    [
        "path,orbit,canonical,label\na.png,1,0,oak\nb.png,1,1,\nc.png,2,,\n",
        "\ufeffFile;Orbit ID;Is canonical;Class\r\n"
        "c.png;2;FALSE;\r\nb.png;1;TRUE;oak\r\na.png; 1;no;\r\n",
        "path,orbit,canonical,label\na.png,1,b.png,oak\nc.png,2,,\n",
    ],
)
def test_a_listing_ticks_or_names_the_canonical_image(tmp_path, text):
    (tmp_path / "b.png").touch()
    images = from_listing(tmp_path, text)
    assert images.orbits.tolist() == ["1", "1", "2"] and images.labels.tolist() == [0, 0, -1]
    assert images.canonical_rows().tolist() == [1, 1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("path,label\na.png,oak", "one column called orbit"),
        ("path,orbit\na.png,", "line 2 names no orbit"),
        ("path,orbit\na.png,x\na.png,y", "line 3.*in both x and y"),
        ("path,orbit\na.png,1\nb.png,1.0", "is 1.0 the orbit 1"),
        ("path,orbit,canonical\na.png,x,1\nb.png,x,1", "two canonical images"),
        ("path,orbit,canonical\na.png,x,maybe", "yes, no or a file"),
        ("path,orbit,label\na.png,x,oak\nb.png,x,ash", "labelled both ash and oak"),
    ],
)
def test_an_ambiguous_listing_is_refused(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_listing(tmp_path, text)


def test_splits_share_no_orbit(tmp_path):
    write_orbits(tmp_path / "train", per_class=4)
    train, held_out = load_splits(files(tmp_path / "train", val_fraction=0.25))
    assert (len(train), len(held_out)) == (27, 9) and not set(train.orbits) & set(held_out.orbits)

    write_orbits(tmp_path / "val", per_class=2, first=3)
    with pytest.raises(InputError, match=r"share 3 orbit.*blue/3"):
        load_splits(files(tmp_path / "train", val_path=str(tmp_path / "val")))


@pytest.mark.parametrize("pipeline", ["auto", "solo"])
def test_views_are_two_members_of_one_orbit_and_its_canonical_image(pipeline):
    levels = np.arange(9, dtype=np.uint8)
    orbits = np.array(list("abcabcabd"))
    pixels = np.tile(levels[:, None, None, None], (1, 6, 6, 3))
    images = image_set(pixels, np.zeros(9, int), ["x"], orbits=orbits, is_canonical=levels == 3)
    views = [View(crop_size=4, num_crops=2, mean=(0, 0, 0), std=(1, 1, 1))]
    draws = [(row, seed) for row in range(9) for seed in range(8)]
    numbers, made, _ = views_of(images, views, pipeline, torch.device("cpu"), True).batch(draws)

    a, b, canonical = ((255 * view.mean(dim=(1, 2, 3))).round().int().numpy() for view in made)
    assert a.tolist() == [row for row, _ in draws]
    assert (orbits[a] == orbits[b]).all() and ((a == b) == (a == 8)).all()
    assert set(b[a == 0]) == {3, 6}
    assert canonical[::8].tolist() == [3, 1, 2, 3, 1, 2, 3, 1, 8]
    assert numbers[::8].tolist() == [0, 1, 2, 0, 1, 2, 0, 1, 3]


def test_an_affine_orbit_starts_with_its_original_in_memory_or_not(images):
    data = Data.parse({"dataset": "custom", "train_path": str(images / "val")})
    on_disk = load_splits(data)[0]
    decoded = readable(on_disk, data)
    stored, lazy = (affine.affine_orbits(each, Affine(size=3)) for each in (decoded, on_disk))
    assert lazy.pixels is None
    assert all((stored.pixels[row] == np.asarray(lazy.picture(row))).all() for row in range(54))
    assert (stored.pixels[stored.is_canonical] == decoded.pixels).all()
    assert (stored.labels[::3] == decoded.labels).all() and stored.count_orbits() == 18
    assert len(np.unique(stored.pixels, axis=0)) == 54


@pytest.mark.parametrize(
    ("limit", "farthest"),
    [
        ({"degrees": 30}, (2.7, 10)),
        ({"translate": 0.1}, (6.4, 6.4)),
        ({"scale": (0.5, 1)}, (10, 0)),
    ],
)
def test_each_limit_bounds_how_far_a_dot_moves(limit, farthest):
    picture = Image.new("RGB", (64, 64))
    picture.paste("white", (50, 30, 54, 34))  # 20 pixels right of the centre.
    none = {"size": 200, "degrees": 0, "translate": 0, "scale": (1, 1), "shear": 0}
    one = image_set(np.asarray(picture)[None], np.zeros(1, int), ["x"])
    mass = affine.affine_orbits(one, Affine(**none | limit)).pixels[..., 0].astype(float)
    x, y = (mass.sum(axis) @ np.arange(64) / mass.sum((1, 2)) for axis in (1, 2))
    assert (abs(x - x[0]).max(), abs(y - y[0]).max()) == pytest.approx(farthest, abs=0.4)


def test_epochs_of_any_size_pass_over_all_images_in_turn():
    streams, drawn = Streams(10, [1], 2, epoch_size=4), []
    for epoch in range(5):
        streams.set_epoch(epoch)
        drawn += [index for index, _ in streams]
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
