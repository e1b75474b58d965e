"""The store gives back what it was given, or nothing."""

import sqlite3
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from guess_solo.features.store import Store

VALUES = {b"%d" % k: np.random.default_rng(k).bytes(700) for k in range(1200)}


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "features.sqlite")
    store.put("a", VALUES)
    return store


def test_values_are_kept_apart_by_kind_and_outlive_the_object(store):
    assert Store(store.path).get("a", [*VALUES, b"other"]) == VALUES
    assert store.get("b", VALUES) == {}
    assert store.remember("c", b"key", lambda: [1.5]) == store.remember("c", b"key", None) == [1.5]


def test_reading_creates_no_file(tmp_path):
    assert Store(tmp_path / "none").get("a", VALUES) == {} and not list(tmp_path.iterdir())


@pytest.mark.parametrize("seed", range(24))
def test_damage_gives_no_wrong_value_and_heals(store, seed):
    content, rng = bytearray(store.path.read_bytes()), np.random.default_rng(seed)
    reach = [100, 16384, len(content)][seed % 3]  # The header, the schema, or anywhere.
    for place in rng.integers(reach, size=[3, 3000, 200][seed % 3]):
        content[place] ^= 1 << rng.integers(8)
    store.path.write_bytes(content[: len(content) // 2] if seed % 8 == 0 else content)
    assert store.get("a", VALUES).items() <= VALUES.items()
    for _ in range(2):  # Writing may be what shows the damage.
        store.put("a", VALUES)
        found = store.get("a", VALUES)
    assert found == VALUES


def test_what_cannot_be_written_is_kept_for_this_command(store, monkeypatch, caplog):
    connect, before = sqlite3.connect, store.path.read_bytes()

    def read_only(path, *args):
        mode = "ro" if path == store.path else "rwc"
        return connect(f"{path.as_uri()}?mode={mode}", *args, uri=True)

    monkeypatch.setattr(sqlite3, "connect", read_only)
    for key in (b"x", b"y"):
        store.put("a", {key: b"new"})
    assert store.get("a", [b"0", b"x", b"y"]) == {b"0": VALUES[b"0"], b"x": b"new", b"y": b"new"}
    assert store.path.read_bytes() == before and caplog.text.count("Cannot write") == 1


def test_many_writers_share_a_new_file(tmp_path, caplog):
    def write(first):
        store = Store(tmp_path / "shared")
        for key in list(VALUES)[first:200:4]:
            store.get("a", [key])
            store.put("a", {key: VALUES[key]})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, range(4)))
    assert len(Store(tmp_path / "shared").get("a", VALUES)) == 200 and not caplog.text
