"""What the server answers, and to whom."""

import io
import shutil
from pathlib import Path

import pytest
from fastapi.testclient import TestClient
from PIL import Image

import guess_solo
from guess_solo.classify.app import background, learner
from guess_solo.classify.app.opening import open_run, open_session
from guess_solo.classify.app.server import create_app
from guess_solo.classify.app.session import Session
from guess_solo.errors import InputError
from tests.helpers import files_at, wait_for

NOTHING = ["", False, False, False, ""]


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
def test_the_steps_lead_from_groups_to_a_stop(project, monkeypatch, pool):
    monkeypatch.setattr(learner, "POOL", pool)
    client, steps = client_for("labels.csv"), []
    post(client, "/goal", share=0.15)
    assert get(client, "/step")["kind"] == "name"
    for section in get(client, "/groups", size=3)["sections"]:
        [name] = {client.truth[image] for image in section["images"]}
        give(client, section["images"], name)
    for turn in range(90):
        steps.append((grid := get(client, "/next", turn=turn, size=3))["step"]["kind"])
        if grid["kind"] == "done":
            break
        for image in grid["sections"][0]["images"]:
            assert grid["proposal"] in ("", client.truth[image])
            give(client, [image], client.truth[image])
    assert steps[:1] + steps[-1:] == ["teach", "stop"] and "check" in steps
    assert "at most 15% of the 121" in grid["step"]["sentence"]
    rows, standing = files_at([project / "labels.csv"]).rows, get(client, "/standing")
    assert len(rows) < 80 and standing["checks"] == sum(row.is_random for row in rows) >= 10
    assert standing["score"].startswith("100.0%") and standing["error"]["value"] == 0
    post(client, "/goal", share=0.01)
    assert get(client, "/step")["kind"] != "stop"


def test_skipped_images_come_back_only_at_the_end_and_allow_no_stop(project):
    client, shown = client_for("labels.csv"), []
    for name in ("red", "green", "blue"):
        give(client, [k for k, own in enumerate(client.truth) if own == name][:9], name)
    post(client, "/goal", share=0.15)
    while (grid := get(client, "/next", turn=0, size=8))["kind"] != "skipped":
        shown += (images := grid["sections"][0]["images"])
        assert post(client, "/answer", skipped=images).status_code == 200
    assert len(shown) == len(set(shown)) and set(grid["sections"][0]["images"]) <= set(shown)


def test_an_exclusion_and_a_check_outlive_other_answers(project):
    client = client_for("labels.csv")
    post(client, "/answer", action="exclude", seen={0: NOTHING})
    post(client, "/create", name="blue")
    excluded = ["", False, True, False, ""]
    post(client, "/answer", name="blue", seen={0: excluded, 1: NOTHING})
    entries = get(client, "/state")["entries"]
    assert entries["0"] == excluded and entries["1"][0] == "blue"

    check = get(client, "/list/checks")["sections"][0]["images"][0]
    give(client, [check], "blue")
    post(client := client_for(), "/undo")
    assert str(check) not in get(client, "/state")["entries"]
    give(client, [check], "red")
    assert get(client, "/state")["entries"][str(check)][:2] == ["red", True]


def test_a_settled_suspect_stays_away_also_from_review(project):
    client = client_for("labels.csv")
    for name in ("red", "green", "blue"):
        give(client, [k for k, own in enumerate(client.truth) if own == name][3:11], name)
    give(client, wrong := [client.truth.index("red") + 20, client.truth.index("green")], "blue")
    [section] = get(client, "/list/suspects")["sections"]
    assert dict(zip(section["images"], section["suggested"], strict=True)) == {
        k: client.truth[k] for k in wrong
    }
    assert get(client, f"/details/{wrong[0]}")["beliefs"][0][0] == "red"
    for image, name in zip(wrong, ("", "green"), strict=True):
        post(client, "/answer", action="settle", name=name, seen={image: ["blue", *NOTHING[1:]]})
    assert get(client, "/list/suspects")["sections"][0]["images"] == []
    assert get(client, "/state")["entries"][str(wrong[1])][0] == "green"
    model = guess_solo.load("run")
    assert not model.review("photos", "labels.csv").suspect_labels
    assert not model.fit("labels.csv").review("photos").suspect_labels


def test_lists_follow_exclusions_filters_and_lost_files(project):
    client = client_for("labels.csv")

    def images(path, **query):
        return get(client, path, **query)["sections"][0]["images"]

    give(client, [0, 1], "blue"), give(client, [120], "red")
    outliers = [k for k in images("/list/outliers") if k not in (0, 1, 120)]
    post(client, "/answer", action="exclude", seen=dict.fromkeys(outliers, NOTHING))
    assert len(images("/list/outliers")) == 20 and not set(images("/list/outliers")) & set(outliers)
    assert images("/browse", state="excluded") == sorted(outliers)
    assert images("/browse", name="blue", state="labelled") == [0, 1]
    assert images("/browse", text="COPY") == [120]

    images("/list/copies")
    Path("photos/red/1.png").unlink()
    assert get(client, "/list/copies")["sections"][0]["notes"][1] == "1.png is gone"
    Path("photos/blue/0.png").rename("photos/blue/renamed.png")
    client = client_for()
    state = get(client, "/state")
    assert state["gone"] == ["0.png"] and state["classes"][0]["labels"] == 1
    assert post(client, "/mend/clear-gone").json()["gone"] == []


def test_a_result_is_old_once_the_labels_have_changed(project):
    client = client_for("labels.csv")
    assert "--" not in post(client, "/finish/onnx").json()["error"]
    give(client, [0], "blue"), give(client, [100], "red")
    assert "--" not in str(post(client, "/finish/predictions").json()["notes"])
    assert [result["isOld"] for result in get(client, "/results")] == [False]
    give(client, [1], "blue")
    assert [result["isOld"] for result in get(client_for(), "/results")] == [True]


def test_the_page_begins_with_some_images_and_keeps_their_numbers(project, monkeypatch):
    monkeypatch.setattr(background, "FIRST_IMAGES", 30)
    monkeypatch.setattr(background, "FIRST_SECONDS", 0)
    Path("labels.csv").write_text("path,label\nphotos/red/3.png,red\nphotos/blue/3.png,blue\n")
    stages, grow = [], Session.grow

    def noting(session, *args):
        grow(session, *args)
        stages.append((session.collection.paths, session.step().kind, session.grids.checks()))

    monkeypatch.setattr(Session, "grow", noting)
    images = [Path("photos")]
    work = background.Background(
        lambda: open_run(Path("run"), images, Path("labels.csv"), []), images
    )
    work.start()
    wait_for(lambda: not work.progress)
    (first, step, early), *_, (last, _, checks) = stages
    assert not work.failure and len(first) < 40 and len(last) == 121 and last[: len(first)] == first
    assert {Path(path).parent.name for path in first} == {"red", "green", "blue"}
    assert step == "teach" and not early.sections[0].images and checks.sections[0].images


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
    assert copies["notes"] == [f"{n}.png, 20 \N{MULTIPLICATION SIGN} 16" for n in ("1", "copy")]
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


def test_a_click_saves_label_and_point_and_its_map_follows(project):
    client = client_for("labels.csv")
    plain = get(client, "/picture/0", side=256, heat=True)
    give(client, [0], "blue", click=[0.5, 0.25])
    width, height = Image.open(get(client, "/details/0")["path"]).size
    first = f"{width // 2} {height // 4}"
    state = get(client, "/state")
    assert state["entries"]["0"] == ["blue", False, False, False, first] and state["hasPoints"]
    assert not state["hasHead"] and get(client, "/picture/0", side=256, heat=True) != plain
    assert get(client, "/picture/0", side=256, points=True) != plain

    post(client, "/answer", seen=state["entries"], click=[1, 0, False, True])
    assert Path("labels.csv").read_text().strip().endswith(f",blue,{first};{width - 1} 0")
    assert post(client, "/answer", seen=state["entries"], click=[1.1, 0]).status_code == 422
    post(client, "/answer", action="clear", seen=get(client, "/state")["entries"])
    assert not get(client, "/state")["entries"]
    assert post(client, "/undo").json()["entries"]["0"][4] == f"{first};{width - 1} 0"


def test_with_clicks_finish_gives_the_error_rate_of_the_classifier_that_it_used(project):
    client = client_for("labels.csv")
    for name in ("blue", "red"):
        give(client, [client.truth.index(name)], name, click=[0.5, 0.5])
    notes = post(client, "/finish/predictions").json()["notes"]
    assert notes == guess_solo.load("run").predict("photos").notes
    assert "predicted_point" in Path("run/results/predictions.csv").read_text()


def test_tiles_are_labelled_by_file_and_box(project):
    Path("scans").mkdir()
    Image.linear_gradient("L").resize((96, 64)).save("scans/scan.png")
    places = [Path("scans")]
    source = background.Background(
        lambda: open_run(Path("run"), places, Path("labels.csv"), []), places, tile=32
    )
    source.start()
    wait_for(lambda: not source.progress)
    client = TestClient(create_app(source, "secret"), "http://127.0.0.1:8000")
    assert get(client, "/state")["images"] == 6
    assert Image.open(io.BytesIO(get(client, "/picture/5", side=256))).size == (32, 32)
    give(client, [0, 1], "dark")
    give(client, [5], "light", click=[0.5, 0.5])
    assert Path("labels.csv").read_text("utf-8-sig").splitlines()[::3] == [
        "path,label,box,point",
        "scans/scan.png,light,64 32 96 64,80 48",
    ]
    post(client, "/finish/predictions")
    assert len(Path("run/results/predictions.csv").read_text().splitlines()) == 7
