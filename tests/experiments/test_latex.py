import json
import re
import shutil
import subprocess

import pytest

from guess_solo.experiments.report import latex as latex_module
from guess_solo.experiments.report.latex import to_latex
from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import arrange
from tests.helpers import plan_of

PAPER = r"""\documentclass[twocolumn]{article}
\usepackage{booktabs,graphicx}
\begin{document}
See Table~\ref{LABEL}.
\input{table}
\end{document}
"""


def latex_of(plan, score):
    """The tables, with each entry's scores from its label and seed."""
    measured = [
        Result(
            e,
            dict.fromkeys(e.setting.metrics(e.part), (score(e.label, e.seed),)),
            2,
            3,
            {"CPU"},
            {},
        )
        for e in plan.entries
    ]
    return to_latex(arrange(plan, measured), plan.request.name)


def test_a_table_has_grouped_headers_a_label_a_best_score_and_minus_signs(tmp_path, monkeypatch):
    choice = ["--scale=cpu", "--rows=B-Twins,GUESS-1,GUESS-3", "--seeds=1,2", "--out", tmp_path]
    monkeypatch.setattr(latex_module, "MAX_WIDTH", 200)
    scores = {"B-Twins": [51, 53], "GUESS-1": [50, 51], "GUESS-3": [52, 52]}
    latex = latex_of(
        plan_of("table1", *choice), lambda row, seed: scores.get(row, [99] * 2)[seed - 1]
    )
    lines = latex.splitlines()
    assert r"\caption{Methods compared (reduced: cpu scale).}" in lines
    assert r"\label{tab:table1-cpu}" in lines
    header = lines[lines.index(r"\toprule") + 1 : lines.index(r"\midrule")]
    assert header[0] == r" & \multicolumn{8}{c}{CIFAR-10} \\"
    assert header[3] == r"\cmidrule(lr){2-4} \cmidrule(lr){5-7} \cmidrule(lr){8-9}"
    assert header[4].startswith(r"Method & measured & vs.\ B-Twins & paper & measured")

    twins, guess, three = lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")]
    assert twins.startswith(r"B-Twins & \textbf{52.00 $\pm$ 1.41} &  & 92.33 &")
    assert three.startswith(r"GUESS-3 & \textbf{52.00 $\pm$ 0.00} &")
    assert guess.startswith(r"GUESS-1 & 50.50 $\pm$ 0.71 & $-$1.50 ($-$7.85 to $+$4.85) &")


def test_a_wide_table_is_split_and_each_part_has_its_note(tmp_path):
    choice = ["--scale=paper", "--rows=B-Twins,GUESS-1", "--seeds=1,2,3", "--out", tmp_path]
    latex = latex_of(plan_of("table1", *choice), lambda row, seed: 50 + seed * len(row))
    floats = {
        re.search(r"label{tab:table1-paper(.*)}", f)[1]: f for f in latex.split("begin{table*}")[1:]
    }
    assert {"", "-difference", "-difference-part2", "-published", "-cost"} <= floats.keys()
    assert "Student's t" in floats["-difference"] and "Student's t" not in floats[""]
    assert "\nB-Twins &" not in floats["-difference"] and "Mohamadi" in floats["-published"]


def test_a_row_is_compared_with_a_baseline_that_is_not_shown(tmp_path):
    plan = plan_of("table1", "--scale=cpu", "--rows=GUESS-1", "--out", tmp_path)
    latex = latex_of(plan, lambda row, _: 50 + (row == "B-Twins"))
    assert r"GUESS-1 & \textbf{50.00} & $-$1.00 &" in latex and "\nB-Twins &" not in latex


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not on PATH")
@pytest.mark.parametrize("experiment", ["table1", "odd"])
def test_it_compiles_without_a_warning(tmp_path, monkeypatch, experiment):
    monkeypatch.chdir(tmp_path)
    rows = {name: {"recipe": "simclr"} for name in (r"[β=0.1] *é* $\x{_% & ^~#", "λ ≤ 2 × Δ")}  # noqa: RUF001
    parts = [{"datasets": ["cifar10"], "epochs": [200, 800], "rows": rows}] * 2
    (tmp_path / "odd").write_text(json.dumps({"title": "100% & <more>", "parts": parts}))
    choice = ["--rows=B-Twins,GUESS-1-E"] if experiment == "table1" else []
    plan = plan_of(experiment, "--scale=paper", *choice)
    (tmp_path / "table.tex").write_text(latex_of(plan, lambda row, _: len(row)), encoding="utf-8")
    label = "tab:table1-paper-cost" if experiment == "table1" else "tab:odd-paper-2"
    (tmp_path / "paper.tex").write_text(PAPER.replace("LABEL", label))
    for _ in range(2):
        ended = subprocess.run(
            ["pdflatex", "-halt-on-error", "paper"], capture_output=True, input=b""
        )
    assert ended.returncode == 0 and b"Warning" not in ended.stdout, ended.stdout.decode()
    assert b"Overfull" not in ended.stdout


def test_charts_are_files_that_follow_the_report(reproduce, trial, tmp_path, capsys):
    charts = tmp_path / "out/charts"
    assert reproduce(*trial, "--rows=B-Twins,B-Twins-2") == 0
    [sizes] = charts.glob("*-linear-accuracy-against-ensemble-size.pdf")
    assert sizes.read_bytes().startswith(b"%PDF") and b"/Type3" not in sizes.read_bytes()

    (charts / "mine.pdf").write_text("Mine")
    assert reproduce(*trial, "--rows=B-Twins") == 0
    assert not sizes.exists() and (charts / "mine.pdf").exists()

    [edited] = charts.glob("*-linear-accuracy.pdf")
    edited.write_text("Edited")
    assert reproduce(*trial) == 2 and not reproduce.ran and edited.read_text() == "Edited"
