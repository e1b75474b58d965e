import itertools
import json
import re
import shutil
import statistics

import pytest
from markdown_it import MarkdownIt

from guess_solo.experiments.report.charts import draw
from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import arrange
from tests.helpers import in_chromium, plan_of, results

ROW = r"=<img src=x onerror=alert(1)> | *b* $\x{_% & [l](u)"
FOLDER = "@<b>a_$b^"


def columns(table):
    header, *rows = table.grid()
    return {title: {row[0]: row[i] for row in rows} for i, title in enumerate(header)}


@pytest.fixture
def odd_names(reproduce, trial, tmp_path, images):
    """The report of an experiment whose title, row and data set have names full of markup."""
    rows = {ROW: {"recipe": "barlow_twins"}, "Two": {"recipe": "barlow_twins", "blocks": 2}}
    experiment = {"title": "</title><i>", "parts": [{"datasets": ["cifar10"], "rows": rows}]}
    (tmp_path / "trial.yaml").write_text(json.dumps(experiment))
    shutil.copytree(images, tmp_path / FOLDER)
    assert reproduce(*trial[:3], "--datasets", tmp_path / FOLDER, *trial[4:]) == 0
    return tmp_path / "out"


def test_measured_and_published_figures_have_columns_of_their_own(trial):
    plan = plan_of(*trial[:3], "--datasets=cifar10", "--seeds=1,2,3")
    values = {("B-Twins", 1): 50, ("B-Twins", 2): 52, ("B-Twins", 3): 57, ("B-Twins-2", 1): 60}
    measured = [
        Result(entry, {"linear": [value], "knn": [1]}, 2, 3, {"CPU"}, {})
        for entry in plan.entries
        if (value := values.get((entry.label, entry.seed)))
    ]
    [table] = arrange(plan, measured)
    assert table.title == "Trial (reduced: smoke scale)"
    assert columns(table)["cifar10 linear"] == {
        "Untrained": "not run",
        "B-Twins": "53.00 ± 3.61",
        "B-Twins-2": "60.00 (1 of 3 seeds)",
        "GUESS-1-E †": "not run",
    }
    paper = columns(table)["cifar10 linear (paper)"]
    assert (paper["B-Twins"], paper["B-Twins-2"]) == ("92.33", "n/a")
    assert "Mohamadi" in table.notes[-2] and table.notes[-1].startswith(
        "† Measured with our repair"
    )


def test_differences_are_paired_by_seed(trial):
    plan = plan_of(*trial[:3], "--datasets=cifar10", "--seeds=1,2,3,4")
    values = {"B-Twins": {1: 50, 2: 60, 3: 70}, "B-Twins-2": {1: 51, 2: 62, 3: 73, 4: 0}}
    values["GUESS-1-E"] = {3: 69.5}
    measured = [
        Result(entry, {"linear": [value], "knn": [1]}, 2, 3, {"CPU"}, {})
        for entry in plan.entries
        if (value := values.get(entry.label, {}).get(entry.seed)) is not None
    ]
    [table] = arrange(plan, measured)
    assert columns(table)["cifar10 linear minus B-Twins"] == {
        "Untrained": "",
        "B-Twins": "",
        "B-Twins-2": "+2.00 (-0.48 to +4.48)",  # t is 4.303, and the standard error 1 / √3.
        "GUESS-1-E †": "-0.50 (one seed)",
    }
    [axes] = next(c for c in draw(table) if "linear: difference" in c.title).figure.axes
    [[low, high], _] = axes.collections[0].get_segments()
    assert (low[0], high[0]) == pytest.approx((-0.484, 4.484), abs=1e-3)


def test_a_row_is_one_line_through_its_budgets(tmp_path):
    plan = plan_of("table3", "--scale=smoke", "--rows=SimCLR,B-Twins", "--out", tmp_path)
    figures = {("SimCLR", 800): (60, 8), ("SimCLR", 200): (50, 2), ("B-Twins", 200): (40, 3)}
    measured = [
        Result(entry, {"linear": [figure[0]]}, figure[1], 1, {"CPU"}, {})
        for entry in plan.entries
        if (figure := figures.get((entry.label, entry.setting.epochs)))
    ]

    def budget_charts(results):
        return [chart for chart in draw(*arrange(plan, results)) if "budget" in chart.title]

    [chart] = budget_charts(measured)
    [axes] = chart.figure.axes
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["SimCLR", "B-Twins"]
    assert [line.get_xydata().tolist() for line in axes.lines] == [[[2, 50], [8, 60]], [[3, 40]]]
    [by_epochs] = (c for c in draw(*arrange(plan, measured)) if "against epochs" in c.title)
    assert by_epochs.figure.axes[0].lines[0].get_xydata().tolist() == [[1, 50], [4, 60]]
    assert not budget_charts([r for r in measured if r.entry.setting.epochs == 200])


def test_beta_is_an_axis_and_barlow_twins_a_level(tmp_path):
    values = {"GUESS-1 beta=0.1": 40, "B-Twins": 55, "GUESS-1 beta=0.001": 50}
    plan = plan_of("ablations", "--scale=smoke", "--rows", ",".join(values), "--out", tmp_path)
    measured = [
        Result(entry, {"linear": [values[entry.label]]}, 1, 1, {"CPU"}, {})
        for entry in plan.entries
        if entry.label in values
    ]
    charts = (chart for table in arrange(plan, measured) for chart in draw(table))
    [[axes]] = (chart.figure.axes for chart in charts if "against method_kwargs" in chart.title)
    line, level = axes.lines
    assert line.get_xydata().tolist() == [[0.001, 50], [0.1, 40]] and level.get_ydata() == [55, 55]
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["guess", "B-Twins"]
    assert axes.get_xscale() == "log"


@pytest.mark.parametrize("least", [0.0073, 335_000])
@pytest.mark.parametrize("ratio", [1, 3.2, 5.5, 24, 150, 5000])
def test_an_axis_of_cost_has_plain_numbers_that_stay_apart(cheap_and_dear, least, ratio):
    plan, entries = cheap_and_dear
    measured = [
        Result(entry, {"linear": [50], "knn": [40]}, tflop, 1, {"CPU"}, {})
        for entry, tflop in zip(entries, (least, least * ratio), strict=True)
    ]
    [figure] = (c.figure for c in draw(*arrange(plan, measured)) if "against cost" in c.title)
    figure.draw_without_rendering()
    low, high = figure.axes[0].get_xlim()
    ticks = figure.axes[0].get_xticklabels(which="both")
    shown = [tick for tick in ticks if tick.get_text() and low <= tick.get_position()[0] <= high]
    boxes = [tick.get_window_extent() for tick in shown]
    assert len(shown) >= 2 and all(re.fullmatch(r"[\d,.]+", tick.get_text()) for tick in shown)
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


@pytest.fixture(scope="module")
def cheap_and_dear(tmp_path_factory):
    out = tmp_path_factory.mktemp("out")
    plan = plan_of("table1", "--scale=cpu", "--rows=B-Twins,GUESS-1", "--out", out)
    return plan, [entry for entry in plan.entries if entry.label in plan.chosen]


def test_a_changed_protocol_is_named(trial, tmp_path):
    arguments = [trial[0], "--scale=paper", "--out", tmp_path, "wandb.enabled=true"]
    assert arrange(plan_of(*arguments), [])[0].title == "Trial"
    [table] = arrange(plan_of(*arguments, "max_epochs=1"), [])
    assert "protocol changed" in table.title and any("max_epochs=1" in n for n in table.notes)


def test_seeds_and_costs(reproduce, trial, tmp_path):
    reproduce(*trial[:3], "--rows=B-Twins-2", "--seeds=1,2", "max_epochs=1", *trial[-1:])
    rows = [row for row in results(tmp_path / "out") if row["metric"] == "linear"]
    one, two = ([row for row in rows if row["method"] == m] for m in ("B-Twins", "B-Twins-2"))
    assert [row["seed"] for row in two] == ["1", "2"]
    assert float(two[0]["train_tflop"]) == pytest.approx(2 * float(one[0]["train_tflop"]), 1e-4)
    values = [float(row["value"]) for row in two]
    cell = f"| B-Twins-2 | {statistics.mean(values):.2f} ± {statistics.stdev(values):.2f} |"
    assert cell in (tmp_path / "out/table.md").read_text()


def test_blocks_of_a_changed_folder_are_not_reported(reproduce, trial, images, tmp_path, capsys):
    folder = shutil.copytree(images, tmp_path / "own")
    command = [*trial[:3], f"--datasets={folder}", *trial[4:], "--rows=B-Twins"]
    assert reproduce(*command) == 0
    (folder / "train/red/0.png").unlink()
    assert reproduce(*command) == 2 and "1 removed: red/0.png" in capsys.readouterr().err


def test_names_stay_text_in_csv_markdown_and_latex(odd_names):
    first = results(odd_names)[0]
    assert (first["method"], first["dataset"]) == (f"'{ROW}", f"'{FOLDER}")

    tokens = MarkdownIt().enable("table").parse((odd_names / "table.md").read_text())
    inline = [child for token in tokens for child in token.children or []]
    assert {child.type for child in inline} == {"text"}
    assert {ROW, f"{FOLDER} kNN"} < {child.content for child in inline}

    escaped = (
        r"=\textless{}img src=x onerror=alert(1)\textgreater{} \textbar{} {*}b{*} "
        r"\$\textbackslash{}x\{\_\% \& {[}l](u) & "
    )
    assert escaped in (odd_names / "table.tex").read_text()


def test_the_page_in_chromium(odd_names):
    with in_chromium(odd_names / "report.html") as page:
        assert page.locator("tbody th").all_inner_texts() == [ROW, "Two"]
        assert page.locator("b, i, script").count() == 0
        captions = " ".join(page.locator("figcaption").all_inner_texts())
        assert all(name in captions for name in ("ensemble size", "cost", "learning curve"))
        page.locator("summary").click()
        assert "method: barlow_twins" in page.locator("pre").inner_text()
