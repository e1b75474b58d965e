import csv
import sys
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image
from skimage import data

from guess_solo.cli import main
from guess_solo.video.frames import sample_frames
from tests.helpers import images_at, in_chromium

RATE = 12
ASTRONAUT = Image.fromarray(data.astronaut())
FACE = ASTRONAUT.crop((150, 30, 300, 200))


def encode(path, pictures, codec="libx264", options=None, prepare=lambda stream: None):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as video:
        stream = video.add_stream(codec, RATE, bit_rate=1_000_000)
        stream.width, stream.height = pictures[0].size
        prepare(stream)
        for picture in [*map(av.VideoFrame.from_image, pictures), None]:
            video.mux(stream.encode(picture))
    return path


def pan(tint, frames, top=0):
    views = (ASTRONAUT.crop((2 * k, top, 2 * k + 160, top + 120)) for k in range(frames))
    return [Image.blend(view, Image.new("RGB", view.size, tint), 0.6) for view in views]


def stage(*faces, colour="slategrey"):
    """Each face is its left edge and its tilt."""
    picture = Image.new("RGB", (480, 200), colour)
    for left, degrees in faces:
        picture.paste(FACE.rotate(degrees, Image.Resampling.BICUBIC, fillcolor=colour), (left, 15))
    return picture


def cut(*args):
    return main(["orbits", *map(str, args)])


def listed(out):
    orbits = {}
    with (out / "orbits.csv").open(encoding="utf-8", newline="") as file:
        for row in csv.DictReader(file):
            orbits.setdefault(row["orbit"], []).append(row)
    return list(orbits.values())


@pytest.fixture(scope="module")
def two_shots():
    return pan("red", 17) + pan("blue", 19, top=300)


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4"), ("a.ts", "libx264")],
)
def test_shots_part_at_the_very_frame_of_the_cut(tmp_path, two_shots, name, codec):
    video, out = encode(tmp_path / name, two_shots, codec), tmp_path / "out"
    assert cut(video, "--out", out, "--fps", RATE, "--size", 60) == 0
    red, blue = listed(out)
    assert (len(red), len(blue)) == (17, 19)
    for channel, rows in ((0, red), (2, blue)):
        pictures = np.stack([Image.open(out / row["path"]) for row in rows])
        assert pictures.shape[1:] == (60, 80, 3)
        assert (pictures.mean(axis=(1, 2)).argmax(axis=1) == channel).all()
    assert [row["canonical"] for row in red].index("1") == 8


def test_the_folder_and_its_listing_are_the_same_orbits(tmp_path, two_shots):
    for name in ("=<b>cats/a: 1.MP4", "dogs/a.mp4"):
        encode(tmp_path / "videos" / name, two_shots)
    out = tmp_path / "out"
    assert cut(tmp_path / "videos", "--out", out) == 0
    folder, listing = (images_at(at, has_orbits=True) for at in (out, out / "orbits.csv"))
    assert folder.classes == listing.classes == ["=<b>cats", "dogs"]
    assert (len(folder), folder.count_orbits(), folder.is_canonical.sum()) == (24, 4, 4)
    assert folder.names() == listing.names()
    for column in ("labels", "orbits", "is_canonical"):
        assert (getattr(folder, column) == getattr(listing, column)).all()
    with in_chromium(out / "contact-sheet.html") as page:
        assert page.locator("img").count() == 4 and "=<b>cats" in page.inner_text("body")


def test_a_moving_face_is_one_orbit_whose_upright_frame_is_canonical(tmp_path):
    tilts = [-7, -6, -6, -5, 3, 12, 13, 14]  # She leans by about three degrees herself.
    video = encode(tmp_path / "a.mp4", [stage((20 + 25 * k, t)) for k, t in enumerate(tilts)])
    out = tmp_path / "out"
    assert cut(video, "--out", out, "--by=face", "--fps", RATE) == 0
    [rows] = listed(out)
    assert len(rows) >= 7
    assert [round(float(row["seconds"]) * RATE) for row in rows if row["canonical"] == "1"] == [4]
    for row in rows:
        red, _, blue = np.asarray(Image.open(out / row["path"]).resize((5, 5)))[2, 2].astype(int)
        assert red > blue + 20  # Skin, where the stage is bluish.


def test_faces_side_by_side_and_across_a_cut_are_other_orbits(tmp_path):
    pair = [stage((10 + 4 * k, 0), (320 - 4 * k, 0)) for k in range(8)]
    video = encode(tmp_path / "a.mp4", pair + [stage((40, 0), colour="darkgreen")] * 6)
    assert cut(video, "--out", tmp_path / "out", "--by=face", "--fps", RATE) == 0
    assert [len(rows) for rows in listed(tmp_path / "out")] == [8, 8, 6]


def test_frames_are_as_a_player_shows_them(tmp_path):
    def prepare(stream):
        if not hasattr(stream, "set_display_rotation"):
            pytest.skip("this PyAV reads a rotation, but cannot write one")
        stream.set_display_rotation(90)
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    picture = Image.new("RGB", (64, 48))
    picture.paste("white", (32, 0, 64, 48))
    [(_, _, shown)] = sample_frames(encode(tmp_path / "a.mp4", [picture], prepare=prepare), 1)
    assert shown.size == (48, 128)
    assert shown.getpixel((24, 10))[0] > 200 > 50 > shown.getpixel((24, 118))[0]


DAMAGE = {
    "empty": lambda whole: b"",
    "text": lambda whole: b"not a video",
    "cut off": lambda whole: whole[: len(whole) * 2 // 3],
    "overwritten": lambda whole: whole[:8000] + bytes(6000) + whole[14000:],
}


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_video_is_named_and_leaves_nothing(tmp_path, two_shots, capsys, name, damage):
    video = encode(tmp_path / name, two_shots, options={"movflags": "faststart"})
    video.write_bytes(DAMAGE[damage](video.read_bytes()))
    assert cut(video, "--out", tmp_path / "out") == 2
    assert capsys.readouterr().err.startswith(f"guess-solo: Cannot read the video {video}: ")
    assert list(tmp_path.iterdir()) == [video]


def test_a_damaged_video_stops_no_other(tmp_path, two_shots, capsys):
    good = encode(tmp_path / "in/good.mkv", two_shots)
    (tmp_path / "in/bad.mkv").write_bytes(DAMAGE["cut off"](good.read_bytes()))
    assert cut(tmp_path / "in", "--out", tmp_path / "out") == 1
    assert "bad.mkv" in capsys.readouterr().err
    assert sorted(p.name for p in (tmp_path / "out").glob("*/")) == ["good.mkv-001", "good.mkv-002"]


def test_refusals(tmp_path, two_shots, capsys, monkeypatch):
    video, out = encode(tmp_path / "a.mp4", two_shots), tmp_path / "out"
    twin = encode(tmp_path / "more/a.mp4", two_shots[:2])
    for args, message in [
        ((video, "--out", tmp_path), "not an empty folder"),
        ((video, twin, "--out", out), "the same name"),
        ((tmp_path / "b.mp4", "--out", out), "no folder or file"),
        ((video, "--out", out, "--min-length=99"), "No shot was found"),
    ]:
        assert cut(*args) == 2 and message in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "scenedetect", None)
    assert cut(video, "--out", out) == 2 and "'.[video]'" in capsys.readouterr().err
