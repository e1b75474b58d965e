"""What the server answers, and to whom."""

import io
import shutil
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import Image

from guess_solo.classify.app import learner
from guess_solo.classify.app.opening import open_session
from guess_solo.classify.app.server import create_app
from guess_solo.errors import InputError
from tests.helpers import files_at

NOTHING = ["", False, False]


def client_for(data=None, images="photos"):
    session = open_session(Path("run"), [Path(images)], data and Path(data), [])
    client = TestClient(create_app(session, "secret"), "http://127.0.0.1:8000")
    client.truth = [Path(path).parent.name for path in session.collection.paths]
    return client


def get(client, path, **query):
    response = client.get(path, params=query | {"token": "secret"})
    assert response.status_code == 200, response.text
    return response.json() if "json" in response.headers["content-type"] else response.content


def post(client, path, **body):
    return client.post(path, params={"token": "secret"}, json=body)


def give(client, images, name, **more):
    post(client, "/create", name=name)
    seen = dict.fromkeys(images, NOTHING)
    response = post(client, "/answer", action="label", name=name, seen=seen, **more)
    assert response.status_code == 200, response.text


def test_nobody_else_gets_in(project):
    client, token = client_for(), {"token": "secret"}
    for path in ("/", "/state", "/picture/0?side=64"):
        assert (
            client.get(path).status_code
            == client.get(path, params={"token": "é"}).status_code
            == 403
        )
    for headers in (
        {"Host": "example.org:8000"},
        {"Host": "127.0.0.1.example.org"},
        {"Origin": "http://127.0.0.1:9000"},
        {"Origin": "null"},
    ):
        assert (
            client.post("/create", params=token, json={"name": "a"}, headers=headers).status_code
            == 403
        )
    tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
    assert client.get("/", params=token, headers=tunnel).status_code == 200
    for path in (
        "/picture/-1",
        "/picture/121",
        "/picture/..%2Frun",
        "/result/config.yaml",
        "/docs",
    ):
        assert client.get(path, params=token | {"side": 64}).status_code in (404, 409, 422)
    assert get(client, "/state")["classes"] == []


@pytest.mark.parametrize("pool", [1000, 30])
def test_from_groups_through_proposals_to_the_last_image(project, monkeypatch, pool):
    monkeypatch.setattr(learner, "POOL", pool)
    client, kinds = client_for("labels.csv"), []
    for section in get(client, "/groups", size=3)["sections"]:
        [name] = {client.truth[image] for image in section["images"]}
        give(client, section["images"], name)
    for turn in range(90):
        if (grid := get(client, "/next", turn=3 * turn, size=3))["kind"] == "done":
            break
        kinds.append(grid["kind"])
        assert bool(grid["proposal"]) == (grid["kind"] == "proposal")
        for image in grid["sections"][0]["images"]:
            assert grid["proposal"] in ("", client.truth[image])
            give(client, [image], client.truth[image], checks=grid["kind"] == "checks")
    files = files_at([project / "labels.csv"])
    assert files.labels == client.truth and {"proposal", "teaching", "checks"} == set(kinds)
    standing = get(client, "/standing")
    assert standing["checks"] == sum(row.is_random for row in files.rows) >= 6
    assert standing["score"].startswith("100.0%") and standing["error"] is None


def test_finding_cleaning_and_finishing(project):
    client = client_for()
    first = {name: client.truth.index(name) for name in ("blue", "green", "red")}
    for name, image in first.items():
        give(client, range(image, image + 8), name)
    give(client, [wrong := first["red"] + 20], "blue")

    def images(path, **query):
        return [section["images"] for section in get(client, path, **query)["sections"]]

    assert images("/list/suspects") == [[wrong]]
    assert {client.truth[k] for k in images("/similar", image=0)[0][:20]} == {"blue"}
    unsure, labelled = images("/class", name="green")
    assert len(unsure) == 32 and len(labelled) == 8 and len(images("/list/outliers")[0]) == 20
    [copies] = get(client, "/list/copies")["sections"]
    assert copies["notes"] == ["20 \N{MULTIPLICATION SIGN} 16"] * 2
    image, x, y = get(client, "/map")[0]
    [region] = images("/region", left=x - 0.02, right=x + 0.02, top=y - 0.02, bottom=y + 0.02)
    assert image in region and {client.truth[k] for k in region} == {client.truth[image]}
    assert Image.open(io.BytesIO(get(client, "/picture/3", side=256, heat=True))).width == 224

    post(client, "/answer", action="exclude", seen={first["green"] + 30: NOTHING})
    assert len(list(Path(post(client, "/finish/folders").json()["path"]).glob("*/*"))) == 120
    assert post(client, "/finish/predictions").status_code == 200
    assert get(client, "/result/predictions").count(b"\n") == 121
    assert len(list(project.glob("photos/*/*"))) == 121


def test_labels_that_cannot_be_edited_are_copied_once(project):
    state = get(client_for("photos"), "/state")
    assert len(state["entries"]) == 121 and state["file"] == str(project / "run/labels.csv")
    assert len(get(client_for(), "/state")["entries"]) == 121
    with pytest.raises(InputError, match="Name that as --data"):
        client_for("photos")


def test_held_out_images_are_not_offered(project):
    shutil.copytree("photos", "set/train", ignore=shutil.ignore_patterns("1*"))
    shutil.copytree("photos", "set/test", ignore=shutil.ignore_patterns("[!1]*.png"))
    client = client_for(images="set")
    offered = [k for s in get(client, "/groups", size=200)["sections"] for k in s["images"]]
    assert offered and all("/train/" in get(client, f"/details/{k}")["path"] for k in offered)
    assert "held-out" in post(client, "/answer", action="exclude", seen={0: NOTHING}).text


def test_notes_are_neither_learnt_nor_written_over(project):
    Path("notes.csv").write_text(
        text := "path,notes\nphotos/red/0.png,blurred\nphotos/red/1.png,\n"
    )
    with pytest.raises(InputError, match="label_column='notes'"):
        client_for("notes.csv")
    assert Path("notes.csv").read_text() == text

    Path("notes.csv").write_text(text.replace("blurred", ""))
    give(client_for("notes.csv"), [0], "blue")
    assert Path("notes.csv").read_text().splitlines()[::3] == [
        "path,notes,label",
        "photos/blue/0.png,,blue",
    ]


def test_a_run_that_is_a_link_reads_back_what_the_page_wrote(project, tmp_path_factory):
    far = tmp_path_factory.mktemp("far") / "deep/down"
    far.parent.mkdir()
    Path("run").symlink_to(shutil.move("run", far))
    client = client_for()
    for name in ("red", "blue"):
        give(client, [client.truth.index(name)], name)
    assert len(get(client_for(), "/state")["entries"]) == 2
    assert post(client, "/finish/predictions").status_code == 200


def test_a_copy_of_labels_keeps_their_held_out_images(project):
    rows = ["path,red,blue,split", "photos/red/0.png,1,0,train", "photos/blue/0.png,0,1,test"]
    rows.append("photos/blue/1.png,0,1,train")
    Path("flags.csv").write_text("\n".join(rows))
    for data in ("flags.csv", None):
        client = client_for(data)
        seen = {client.truth.index("blue"): ["blue", False, False]}
        assert "held-out" in post(client, "/answer", action="clear", seen=seen).json()["error"]
