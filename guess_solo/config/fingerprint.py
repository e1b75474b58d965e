"""What decides what a block learns. Runs that agree in it are interchangeable."""

from typing import Any

from guess_solo.config.hardware import whole_batch
from guess_solo.config.schema import Config
from guess_solo.config.section import Role

Fingerprint = dict[str, Any]


def fingerprint(cfg: Config, role: Role | None = None) -> Fingerprint:
    """By dotted key, every value that the schema does not mark as free, or those of one role."""
    values = cfg.deciding_values(role)
    values["optimizer.batch_size x devices"] = whole_batch(cfg)
    if cfg.ensemble.shared_views:
        values["ensemble.size with shared_views"] = cfg.ensemble.size
    return values


def changed_values(old: Fingerprint, new: Fingerprint) -> str:
    changed = (key for key in old | new if old.get(key) != new.get(key))
    return "; ".join(f"{key}: {old.get(key)} -> {new.get(key)}" for key in changed)
