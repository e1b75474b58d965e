"""Makes our methods and recipes available to solo-learn's own, unmodified scripts.

Hydra imports this module in every application, so it acts only where solo-learn or we are loaded.
"""

import sys

from hydra.core.config_search_path import ConfigSearchPath
from hydra.plugins.search_path_plugin import SearchPathPlugin


class GuessSoloPlugin(SearchPathPlugin):
    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if "solo.methods" in sys.modules:
            import guess_solo.methods  # noqa: F401 - registers them
        if {"solo.methods", "guess_solo.config.compose"} & sys.modules.keys():
            from guess_solo.config.compose import SHIPPED

            search_path.append("guess-solo", f"file://{SHIPPED}")
