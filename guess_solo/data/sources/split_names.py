"""Tells a split by the name of a folder, a file or a table's cell."""

import re

TRAIN = "train"
HELD_OUT_NAMES = ("val", "valid", "validation", "dev", "eval", "test", "holdout", "heldout")
"""The names of held-out splits. The first that has labels is scored on."""
SPLIT_NAME = re.compile(
    rf"(?:seg|partial)?(train|{'|'.join(HELD_OUT_NAMES)})(?:ing|uation)?(?:set|data|images)?\d*"
)


def split_named(name: str) -> str:
    """The split that a folder of this name holds, or nothing."""
    match = SPLIT_NAME.fullmatch(re.sub(r"[\s_-]", "", name.lower()))
    return match[1] if match else ""


def split_flagged(title: str) -> str:
    """The split that a column's plain title, such as `isvalid`, says true or false of."""
    return split_named(title[2:]) if title.startswith("is") else ""


def split_within(name: str) -> str:
    """The split that a word of a longer name gives, as in `train-00001.parquet`."""
    splits = filter(None, map(split_named, re.findall("[A-Za-z]+", name)))
    return min(splits, key=lambda split: split in ("dev", "eval"), default="")
