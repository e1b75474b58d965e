"""Keys that solo-learn's own recipes carry, and that have no effect here."""

import logging
from typing import Any

log = logging.getLogger(__name__)

IGNORED_KEYS = ("augmentations_cfg", "debug_augmentations", "wandb_cfg")
IGNORED_METHOD_KWARGS = {
    "ressl": ("base_tau_momentum", "final_tau_momentum", "momentum_classifier"),
    "simsiam": ("temperature",),
}
STEPS_WITHOUT_A_SWITCH = (
    "color_jitter", "equalization", "gaussian_blur", "grayscale", "horizontal_flip", "solarization",
)  # fmt: skip


def drop_idle_keys(values: dict[str, Any]) -> None:
    """Take them out with a notice, so that the schema can refuse every other unknown key."""
    places: list[tuple[str, Any, str]] = [("", values, key) for key in IGNORED_KEYS]
    for key in IGNORED_METHOD_KWARGS.get(str(values.get("method")), ()):
        places.append(("method_kwargs.", values.get("method_kwargs"), key))
    views = values.get("augmentations")
    for view in views if isinstance(views, list) else ():
        for step in STEPS_WITHOUT_A_SWITCH if isinstance(view, dict) else ():
            places.append((f"{step}.", view.get(step), "enabled"))

    idle = {}
    for prefix, section, key in places:
        if isinstance(section, dict) and key in section:
            idle[prefix + key] = section.pop(key)
    if idle:
        hint = " A step's prob switches it." if any("enabled" in key for key in idle) else ""
        log.warning("As in solo-learn, these have no effect: %s.%s", ", ".join(idle), hint)

    values.pop("dali", None)
    if isinstance(data := values.get("data"), dict) and data.get("format") == "dali":
        log.warning("DALI is not available here, so data.format=image_folder takes its place.")
        data["format"] = "image_folder"
