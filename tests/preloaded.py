"""What the server of `processes` imports once, so that no process that it forks has to."""

import gc
import importlib

gc.disable()
for name in (
    "guess_solo.cli.reproduce", "guess_solo.cli.transfer", "guess_solo.api",
    "guess_solo.detection.transfer", "guess_solo.classify.report.page", "pytest", "timm",
):  # fmt: skip
    importlib.import_module(name)
gc.freeze()
gc.set_threshold(100_000)
gc.enable()
