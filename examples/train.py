"""Trains the new loss on the new source, scores it, and classifies a few images.

python -m examples.train [key=value ...]
"""

import sys

import guess_solo
from examples.new_source import Waves

if __name__ == "__main__":
    images = Waves()
    overrides = ["name=waves", "method=examples.new_loss:AlignAndSpread", "ensemble.size=1"]
    model = guess_solo.pretrain("demo", [*overrides, *sys.argv[1:]], images=images)

    scores = model.evaluate(untrained=True)
    print(f"kNN: {scores['knn']['vote']:.1f}%, from {scores['untrained']['knn']['vote']:.1f}%")
    print(*model.predict([images.image(index) for index in range(4)]).vote, sep=", ")
