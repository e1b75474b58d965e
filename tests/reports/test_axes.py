import pytest

from guess_solo.reports.pages import add_legend, new_axes


@pytest.mark.parametrize(
    "labels",
    [["GUESS-1"], [f"GUESS-1 rate={i}" for i in range(27)], ["a long name " * 8]],
    ids=["short", "tall", "wide"],
)
@pytest.mark.filterwarnings("error:constrained_layout not applied")
def test_a_legend_leaves_room_for_the_plot(labels):
    figure, axes = new_axes("Epoch", "Top-1 (%)")
    add_legend(axes, [axes.plot([0, 1])[0] for _ in labels], labels)
    figure.draw_without_rendering()
    width, height = axes.bbox.size / figure.dpi
    assert width > 3.5 and height > 2.5
    assert all(figure.bbox.contains(*xy) for xy in axes.get_legend().get_window_extent().corners())
