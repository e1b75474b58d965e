"""What is to be done to each image of a batch, worked out on the host."""

from typing import NamedTuple

import numpy as np

from guess_solo.config.views import ColorJitter, View
from guess_solo.data.pictures import RGB
from guess_solo.data.randoms import ViewRandoms, between

BLUR_SIGMAS = (0.1, 2.0)
BRIGHTNESS, CONTRAST, SATURATION, HUE = range(4)


class Turn(NamedTuple):
    """One step of the colour jitter, on a stretch of the sorted images."""

    start: int
    stop: int
    is_hue: bool
    values: list[np.ndarray]
    """The arguments of `kernels.hue_`, or else of `kernels.blend_`."""


class Choices:
    """The colour changes of a batch.

    Images are sorted by hue's place among their four adjustments, with the unjittered last. Each
    keeps its own order, and yet seven calls on stretches of the batch make them all. Saturation,
    hue and grey are left out unless the channels are red, green and blue.
    """

    def __init__(self, randoms: ViewRandoms, view: View) -> None:
        is_rgb, jitter = len(view.mean) == RGB, view.color_jitter
        steps = randoms.order.argsort(axis=1)
        places = np.where(randoms.jitter < jitter.prob, (steps == HUE).argmax(axis=1), HUE + 1)
        self.order = places.astype(np.uint8).argsort(kind="stable")
        starts = np.searchsorted(places[self.order], range(HUE + 2)).tolist()
        turns = _turns(_amounts(randoms, jitter, is_rgb)[self.order], steps[self.order], starts)
        self.turns = [turn for turn in turns if not turn.is_hue or (jitter.hue and is_rgb)]

        chances = {
            "grey": view.grayscale.prob * is_rgb,
            "blur": view.gaussian_blur.prob,
            "solarise": view.solarization.prob,
            "equalise": view.equalization.prob,
            "flip": view.horizontal_flip.prob or 0,
        }
        chosen = {name: getattr(randoms, name)[self.order] < p for name, p in chances.items()}
        self.steps = {name: np.flatnonzero(mask) for name, mask in chosen.items() if mask.any()}
        """For each later step, the sorted images that it applies to."""
        self.sigmas = between(*BLUR_SIGMAS, randoms.sigma[self.order][chosen["blur"]])


def _turns(amounts: np.ndarray, steps: np.ndarray, starts: list[int]) -> list[Turn]:
    end, blends = starts[-1], steps[steps != HUE].reshape(-1, HUE)

    def blend(number: int, start: int, stop: int) -> Turn:
        kinds = blends[start:stop, number]
        factors = amounts[np.arange(start, stop), kinds]
        others = [(1 - factors) * (kinds == kind) for kind in (SATURATION, CONTRAST)]
        return Turn(start, stop, False, [factors, *others])

    turns = [
        *(blend(k, starts[k + 1], end) for k in range(HUE)),
        Turn(0, end, True, [amounts[:end, HUE]]),
        *(blend(k, 0, starts[k + 1]) for k in range(HUE)),
    ]
    return [turn for turn in turns if turn.start < turn.stop]


def _amounts(randoms: ViewRandoms, jitter: ColorJitter, is_rgb: bool) -> np.ndarray:
    strengths = np.array([jitter.brightness, jitter.contrast, jitter.saturation * is_rgb])
    low = np.append((1 - strengths).clip(0), -jitter.hue)
    high = np.append(1 + strengths, jitter.hue)
    return between(low, high, randoms.amounts)
