"""The labels and classes of a session. Every change goes to the file first, and can be undone."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from guess_solo.classify.app.journal import Edit, Journal
from guess_solo.classify.app.labels_file import Entry, LabelsFile, Locked
from guess_solo.data.archives import stamp
from guess_solo.data.classes import SEPARATOR, classes_of, label_of
from guess_solo.data.labels import RARE, WAY_OUT, check_labels, class_name, non_labels
from guess_solo.errors import InputError
from guess_solo.runs.files import write_json

MAX_NAME = 100


class Labelling:
    """Changes labels and classes. `order` keeps the classes' keys, and lies beside the journal.

    Attributes:
        paths: The images' real paths.
        classes: Those of the labels, and those that were created and have no image yet.
        held: The answers that wait in the journal, while another program locks the file.
        version: It rises with each change.
    """

    def __init__(self, file: LabelsFile, paths: Sequence[str], order: Path) -> None:
        self.file, self._order, self.journal = file, order, Journal(order.parent, file.path)
        self._key = str(file.path.resolve()).removeprefix(str(order.resolve().parents[1]))
        self.classes, self.version = list[str](), 0
        self.held: dict[str, Entry] = {}
        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            self.classes = list(map(str, json.loads(order.read_bytes())[self._key]))
        self.show(paths)

    def show(self, paths: Sequence[str]) -> None:
        self.paths, self._numbers = paths, {path: number for number, path in enumerate(paths)}
        self._note_change()

    def refresh(self) -> None:
        """Take in what a spreadsheet has saved, and write the answers that its lock held back."""
        if self.held:
            with contextlib.suppress(Locked):
                self.file.refresh()
                self._write({}, {})
                self._note_change()
        if self.file.refresh():
            self._note_change()

    @property
    def by_path(self) -> dict[str, Entry]:
        return self.file.entries | self.held

    def entries(self) -> dict[int, Entry]:
        """What the file says of each image that it names, by the image's number."""
        pairs = self.by_path.items()
        return {self._numbers[p]: e for p, e in pairs if p in self._numbers and e != Entry()}

    def lost(self) -> dict[str, Entry]:
        return self.journal.lost(self.by_path)

    def gone(self) -> dict[str, Entry]:
        """The labelled rows whose images are not there."""
        unknown = {p: e for p, e in self.by_path.items() if e.label and p not in self._numbers}
        return {path: entry for path, entry in unknown.items() if not stamp(path)}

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

    def rename(self, old: str, text: str | None) -> None:
        """Rename a class. Another class's name merges the two, and None removes it."""
        if old not in self.classes:
            raise InputError(f"There is no longer a class {old}.")
        others = [name for name in self.classes if name != old]
        new = "" if text is None else self._checked(text, others)

        def renamed(names: list[str]) -> list[str]:
            replaced = [new if name == old else name for name in names]
            return list(dict.fromkeys(name for name in replaced if name))

        after = {}
        for path, entry in self.by_path.items():
            if old in classes_of(entry.label):
                after[path] = entry._replace(label=label_of(renamed(classes_of(entry.label))))
        self._take(self._edit_to(after), renamed(self.classes))

    def undo(self) -> int:
        """Take back the last step. Returns how many of its images stay, as they changed since."""
        if not self.journal.steps:
            raise InputError("There is nothing to undo.")
        before, after, classes = self.journal.steps[-1]
        now = self.by_path
        back = {path: before[path] for path in after if now.get(path, Entry()) == after[path]}
        self._take(self._edit_to(back), classes, "undo")
        return len(after) - len(back)

    def settle_lost(self, is_restored: bool) -> None:
        """Put the lost answers back, or else leave the file as it is for good."""
        edit = self._edit_to(self.lost())
        if is_restored:
            self._take(edit)
        else:
            self.journal.add("stay", edit._replace(after=edit.before))
            self._note_change()

    def clear_gone(self) -> None:
        self._take(self._edit_to(dict.fromkeys(self.gone(), Entry())))

    def _edit_to(self, after: dict[str, Entry]) -> Edit:
        now = self.by_path
        return Edit({path: now.get(path, Entry()) for path in after}, after, self.classes)

    def _take(self, step: Edit, classes: list[str] | None = None, action: str = "edit") -> None:
        try:
            try:
                self._write(step.after, step.before)
            except Locked:
                self.held |= step.after
            self.journal.add(action, step)
            self.classes = self.classes if classes is None else classes
        finally:
            with contextlib.suppress(InputError):
                self.file.refresh()  # A failed write has left its entries half changed.
            self._note_change()
        with contextlib.suppress(OSError):  # Only the keys and any empty classes depend on it.
            if self.classes != step.classes:
                write_json(self._order, {self._key: self.classes})

    def _write(self, after: dict[str, Entry], before: dict[str, Entry]) -> None:
        """Write these answers, and any that are held."""
        if after or self.held:
            in_file = {path: self.file.entries.get(path, Entry()) for path in self.held}
            self.file.write(self.held | after, before | in_file)
            self.held = {}

    def _note_change(self) -> None:
        labels = {entry.label for entry in self.by_path.values()}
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
        if name in others:
            return name
        if name in non_labels([*others, name]):
            raise InputError(f"{name} would be read as no label.")
        # Doubts about the others must not stand in the way of mending them.
        if doubt := _doubt(name, [] if others and _doubt(others[0], others[1:]) else others):
            raise InputError(doubt)
        return name


def _doubt(new: str, others: list[str]) -> str:
    """Why a command might refuse a `new` class, be the `others` common or as rare as it is."""
    for count in (RARE + 1, 1):
        counts = dict.fromkeys(others, count) | {new: 1}
        try:
            check_labels(dict.fromkeys(counts, "Choose another name"), counts)
        except InputError as error:
            return str(error).removesuffix(WAY_OUT).strip()
    return ""
