"""A race's result as Markdown."""

import math

from benchmarks.race import Race, Ratio, Timing


def markdown(race: Race, timings: dict[str, Timing]) -> str:
    lines = [f"### {race.title}", "", "| | Median ms | Range | Peak MB |", "| --- " * 4 + "|"]
    for name, timing in timings.items():
        spread = f"{_ms(min(timing.seconds))} to {_ms(max(timing.seconds))}"
        megabytes = f"{timing.peak_bytes / 1e6:,.0f}"
        lines.append(f"| {name} | {_ms(timing.median)} | {spread} | {megabytes} |")
    return "\n".join([*lines, "", *(verdict(ratio, timings) for ratio in race.ratios), ""])


def verdict(ratio: Ratio, timings: dict[str, Timing]) -> str:
    rivals = [name for name in timings if name.startswith(ratio.of) and name != ratio.to]
    fastest = min(rivals, key=lambda name: timings[name].median)
    value = timings[fastest].median / timings[ratio.to].median
    line = f"- {fastest} / {ratio.to}: {value:.2f}"
    if not (ratio.at_least or ratio.at_most):
        return line
    target = f"at least {ratio.at_least}" if ratio.at_least else f"at most {ratio.at_most}"
    is_met = (ratio.at_least or 0) <= value <= (ratio.at_most or math.inf)
    return f"{line} (target: {target}, {'met' if is_met else '**missed**'})"


def _ms(seconds: float) -> str:
    return f"{1000 * seconds:,.0f}" if seconds >= 0.1 else f"{1000 * seconds:.3g}"
