"""Chooses each grid's best cell, on images that the table is not scored on."""

import statistics
from dataclasses import replace

from guess_solo.experiments.plan import Plan, Winners
from guess_solo.experiments.report.results import collect
from guess_solo.experiments.request import Request


def plan_sweep(request: Request) -> Plan:
    """A plan with a row for each cell. Its seed is fixed, so any `--seeds` get the same winners."""
    return Plan(replace(request, out=request.out / "sweep", seeds=Request.seeds, is_sweep=True))


def find_winners(sweep: Plan) -> Winners:
    """Each grid's best cell by its part's first metric, once all are scored or have diverged."""
    scores = {
        result.entry.place: statistics.mean(result.values[result.entry.part.metrics[0]])
        for result in collect(sweep)
    }
    settled = scores.keys() | {entry.place for entry in sweep.entries if entry.has_diverged}
    winners = {}
    for place, row, _ in sweep.grids():
        cells = {place._replace(label=name): cell for name, cell in row.cells(place.label).items()}
        scored = [key for key in cells if key in scores]
        if scored and settled >= cells.keys():
            winners[place] = cells[max(scored, key=scores.__getitem__)]
    return winners
