"""The labels and classes of a session. Every change goes to the file first, and can be undone."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from guess_solo.classify.app.labels_file import Entry, LabelsFile
from guess_solo.data.classes import SEPARATOR, classes_of, label_of
from guess_solo.data.labels import RARE, WAY_OUT, check_labels, class_name, non_labels
from guess_solo.errors import InputError
from guess_solo.runs.files import write_json

MAX_NAME = 100


class Edit(NamedTuple):
    """What one action changed."""

    before: dict[str, Entry]
    after: dict[str, Entry]
    classes: list[str]
    """The classes before the action."""


class Labelling:
    """Changes labels and classes. `paths` are the images', and `order` keeps the classes' keys.

    Attributes:
        classes: Those of the labels, and those that were created and have no image yet.
        version: It rises with each change.
    """

    def __init__(self, file: LabelsFile, paths: Sequence[str], order: Path) -> None:
        self.file, self.paths, self._order = file, paths, order
        self._key = str(file.path.resolve()).removeprefix(str(order.resolve().parents[1]))
        self._numbers = {path: number for number, path in enumerate(paths)}
        self.classes, self.version, self.steps = list[str](), 0, list[Edit]()
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            self.classes = list(map(str, json.loads(order.read_bytes())[self._key]))
        self._note_change()

    def refresh(self) -> None:
        """Take in what a spreadsheet has saved."""
        if self.file.refresh():
            self._note_change()

    def entries(self) -> dict[int, Entry]:
        """What the file says of each image that it names, by the image's number."""
        pairs = self.file.entries.items()
        return {self._numbers[p]: e for p, e in pairs if p in self._numbers and e != Entry()}

    def change(self, seen: Mapping[int, Entry], new: Callable[[int, Entry], Entry]) -> None:
        """Give each image of `seen` the entry that `new` makes of what the user was shown."""
        after = {self.paths[image]: new(image, entry) for image, entry in seen.items()}
        for entry in after.values():
            for name in set(classes_of(entry.label)) - set(self.classes):
                raise InputError(f"There is no longer a class {name}.")
        self._take(Edit({self.paths[k]: entry for k, entry in seen.items()}, after, self.classes))

    def create(self, text: str) -> str:
        if (name := self._checked(text, self.classes)) not in self.classes:
            self._take(Edit({}, {}, self.classes), [*self.classes, name])
        return name

    def rename(self, old: str, text: str) -> None:
        """Rename a class. Another class's name merges the two, and no name removes it."""
        if old not in self.classes:
            raise InputError(f"There is no longer a class {old}.")
        new = text.strip() and self._checked(text, [name for name in self.classes if name != old])
        before = {p: e for p, e in self.file.entries.items() if old in classes_of(e.label)}

        def renamed(names: list[str]) -> list[str]:
            replaced = [new if name == old else name for name in names]
            return list(dict.fromkeys(name for name in replaced if name))

        after = {
            p: e._replace(label=label_of(renamed(classes_of(e.label)))) for p, e in before.items()
        }
        self._take(Edit(before, after, self.classes), renamed(self.classes))

    def undo(self) -> None:
        """Take back the last step. If its labels have changed since, drop it and change nothing."""
        if not self.steps:
            raise InputError("There is nothing to undo.")
        before, after, classes = self.steps[-1]
        if any(self.file.entries.get(path, Entry()) != after[path] for path in after):
            self.steps.pop()
            raise InputError("Those labels have been changed in the file since, so they stay.")
        self._take(Edit(after, before, self.classes), classes)
        del self.steps[-2:]

    def _take(self, step: Edit, classes: list[str] | None = None) -> None:
        try:
            if step.after:
                self.file.write(step.after, step.before)
            self.classes = self.classes if classes is None else classes
            self.steps.append(step)
        finally:
            self._note_change()
        with contextlib.suppress(OSError):  # Only the keys and any empty classes depend on it.
            if self.classes != step.classes:
                write_json(self._order, {self._key: self.classes})

    def _note_change(self) -> None:
        labels = {entry.label for entry in self.file.entries.values()}
        named = sorted({name for label in labels for name in classes_of(label)})
        self.classes = list(dict.fromkeys([*self.classes, *named]))
        self.version += 1

    def _checked(self, text: str, others: list[str]) -> str:
        """A class's name as it would be read. What other commands would refuse is refused now."""
        name = class_name(text, literal=False)
        if not name.isprintable() or SEPARATOR in name or not 0 < len(name) <= MAX_NAME:
            raise InputError(
                f"A class needs a name of up to {MAX_NAME} letters, without a semicolon."
            )
        if name in non_labels([*others, name]):
            raise InputError(f"{name} would be read as no label.")
        counts = dict.fromkeys(others, RARE + 1)
        counts.setdefault(name, 1)  # A new class is a rare one, which may be a slip.
        try:
            check_labels(dict.fromkeys(counts, "Choose another name"), counts)
        except InputError as error:
            raise InputError(str(error).removesuffix(WAY_OUT).strip()) from None
        return name
