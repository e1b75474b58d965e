"""Chooses each grid's best cell, on images that the table is not scored on."""

import math
import statistics
from dataclasses import replace

from guess_solo.experiments.grids import Cell
from guess_solo.experiments.plan import Place, Plan
from guess_solo.experiments.report.results import collect
from guess_solo.experiments.request import Request


def plan_sweep(request: Request) -> Plan:
    """A plan with a row for each cell. Its seed is fixed, so any `--seeds` get the same winners."""
    return Plan(replace(request, out=request.out / "sweep", seeds=Request.seeds, is_sweep=True))


def plan_after(sweep: Plan, request: Request, is_estimate: bool = False) -> Plan:
    """The plan of the experiment itself, with the cells that its sweep has chosen so far."""
    best = best_cells(sweep)
    winners = {place: cells[0] for place, cells in best.items()}
    ties = {place: cells[1:] for place, cells in best.items()}
    return Plan(request, winners, ties, is_estimate)


def best_cells(sweep: Plan) -> dict[Place, list[Cell]]:
    """Each grid's best cells by its part's first metric, once all are scored or have diverged."""
    scores = {
        result.entry.place: statistics.mean(result.values[result.entry.part.metrics[0]])
        for result in collect(sweep)
    }
    settled = scores.keys() | {entry.place for entry in sweep.entries if entry.has_diverged}
    found = {}
    for place, row, _ in sweep.grids():
        cells = {place._replace(label=name): cell for name, cell in row.cells(place.label).items()}
        scored = [key for key in cells if key in scores]
        if scored and settled >= cells.keys():
            best = max(scores[key] for key in scored)
            found[place] = [cells[key] for key in scored if math.isclose(scores[key], best)]
    return found
