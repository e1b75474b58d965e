import shutil
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from guess_solo.config.data import Data
from guess_solo.data import decoding
from guess_solo.data.decoding import read_image
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.reading import readable
from guess_solo.errors import InputError
from tests.helpers import images_at, write_images


def taken_in(folder, **options):
    data = Data(dataset="custom", train_path=str(folder), **options)
    return readable(images_at(folder), data, threads=2)


@pytest.mark.parametrize(
    ("image", "suffix", "colour"),
    [
        (Image.new("1", (2, 2), 1), "png", (255, 255, 255)),
        (Image.new("L", (2, 2), 100), "png", (100, 100, 100)),
        (Image.fromarray(np.full((2, 2), 100 * 257, np.uint16)), "png", (100, 100, 100)),
        (Image.fromarray(np.full((2, 2), 100 * 257, ">u2")), "tif", (100, 100, 100)),
        (Image.fromarray(np.full((2, 2), 100 * 257, np.uint16)), "pgm", (100, 100, 100)),
        (Image.new("F", (2, 2), 0.4), "tif", (102, 102, 102)),
        (Image.new("RGBA", (2, 2), (9, 9, 9, 0)), "webp", (255, 255, 255)),
        (Image.new("LA", (2, 2), (0, 51)), "png", (204, 204, 204)),
        (Image.new("RGB", (2, 2), (255, 0, 0)).convert("P"), "gif", (255, 0, 0)),
        (Image.new("CMYK", (2, 2), (0, 255, 255, 0)), "jpg", (255, 0, 0)),
    ],
)
def test_colour_modes(tmp_path, image, suffix, colour):
    image.save(tmp_path / f"a.{suffix}")
    assert read_image(tmp_path / f"a.{suffix}").getpixel((0, 0)) == colour


def test_a_colour_profile_is_applied_unless_it_is_damaged(tmp_path):
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    red_is_green = (
        srgb.replace(b"rXYZ", b"?XYZ").replace(b"gXYZ", b"rXYZ").replace(b"?XYZ", b"gXYZ")
    )
    for profile, colour in ((red_is_green, (0, 255, 0)), (b"damaged", (255, 0, 0))):
        Image.new("RGB", (2, 2), "red").save(tmp_path / "a.png", icc_profile=profile)
        assert read_image(tmp_path / "a.png").getpixel((0, 0)) == pytest.approx(colour, abs=1)


@pytest.mark.parametrize("suffix", ["heic", "jpg", "png", "tif", "webp"])
def test_a_photo_is_turned_upright(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / f"a.{suffix}", exif=exif.tobytes())
    assert read_image(tmp_path / f"a.{suffix}").size == (4, 8)


def test_heic_without_its_extra_names_it(tmp_path, monkeypatch):
    monkeypatch.setattr("guess_solo.data.decoding.HAS_HEIF", False)
    (tmp_path / "a.HEIC").touch()
    with pytest.raises(InputError, match="heic extra"):
        read_image(tmp_path / "a.HEIC")


@pytest.mark.parametrize("size", [(1, 10**7), (10**7, 1)])
def test_a_long_strip_gives_its_middle(size):
    strip, (x, y) = Image.new("RGB", size), (side // 2 for side in size)
    strip.paste("red", (x - 4, y - 4, x + 4, y + 4))
    square = Preprocessing(224, 224, (0, 0, 0), (1, 1, 1)).framed(strip)
    assert square.shape == (224, 224, 3) and (square == (255, 0, 0)).all()


@pytest.mark.filterwarnings("ignore:.*decompression bomb")
@pytest.mark.parametrize(
    ("side", "reason"), [(20_000, "truncated"), (23_000, "500,000,000"), (10**6, "500,000,000")]
)
def test_the_pixel_limit_is_read_from_the_header(tmp_path, side, reason):
    Image.new("1", (1, 1)).save(tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    (tmp_path / "a.png").write_bytes(
        png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:43]
    )
    with pytest.raises(InputError, match=rf"a\.png.*{reason}"):
        read_image(tmp_path / "a.png")


def test_only_small_images_of_one_size_are_kept_in_memory(tmp_path, images):
    files = images_at(images / "train")
    assert np.array_equal(taken_in(images / "train").pixels, list(map(files.picture, range(48))))
    write_images(tmp_path / "large", per_class=1, size=(129, 20))
    write_images(tmp_path / "mixed", per_class=1)
    Image.new("RGB", (9, 9)).save(tmp_path / "mixed/red/other.png")
    assert all(taken_in(tmp_path / name).pixels is None for name in ("large", "mixed"))


@pytest.mark.parametrize("size", [(16, 20), (300, 400)])
def test_unreadable_files_are_named_counted_and_skipped(tmp_path, caplog, size):
    write_images(tmp_path, per_class=1, size=size)
    clean = taken_in(tmp_path)
    Image.open(tmp_path / "red/0.png").save(tmp_path / "blue/cut.jpg", quality=100)
    (tmp_path / "blue/cut.jpg").write_bytes((tmp_path / "blue/cut.jpg").read_bytes()[:-100])
    (tmp_path / "blue/-empty.png").touch()
    (tmp_path / "green/phone.HEIC").write_text("not a picture")
    (tmp_path / "red/gone.png").symlink_to("nowhere")

    with pytest.raises(InputError, match=r"4 of the 7 images cannot be read.*unreadable=skip"):
        taken_in(tmp_path)
    left = taken_in(tmp_path, unreadable="skip")
    assert np.array_equal(left.pixels, clean.pixels) and left.labels.tolist() == [0, 1, 2]
    for text in ("cut.jpg", "-empty.png", "phone.HEIC", "gone.png", "Skipped 4 unreadable of 7"):
        assert text in caplog.text
    with pytest.raises(InputError, match=r"-empty\.png"):
        taken_in(tmp_path, unreadable="error")

    shutil.rmtree(tmp_path / "red")
    for file in tmp_path.glob("*/0.png"):
        file.unlink()
    with pytest.raises(InputError, match="None of the 3 images"):
        taken_in(tmp_path)


@pytest.mark.parametrize("mode", ["RGBA", "P", "I;16", "CMYK"])
def test_a_huge_picture_is_the_same_in_strips(mode, tmp_path, monkeypatch):
    values = np.random.default_rng(0).integers(256, size=(50, 70, 4), dtype=np.uint8)
    picture, exif = Image.fromarray(values), Image.Exif()
    picture = picture.convert("L").convert(mode) if mode == "I;16" else picture.convert(mode)
    exif[274] = 6
    picture.save(path := tmp_path / ("a.tif" if mode == "CMYK" else "a.png"), exif=exif)
    whole = decoding.read_image(path)
    monkeypatch.setattr(decoding, "HUGE_PIXELS", 100)
    monkeypatch.setattr(decoding, "STRIP_PIXELS", 400)
    np.testing.assert_array_equal(decoding.read_image(path), whole)
    np.testing.assert_array_equal(decoding.read_image(path, draft_side=16), whole.reduce(3))
