"""A run's record of every answer on the page, in `answers.jsonl`. Lines are only ever added.

It knows which labels file was used last, lets undo outlive the command, and tells when the file
has lost answers.
"""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from guess_solo.classify.app.labels_file import Entry, relative_to

NAME = "answers.jsonl"


class Edit(NamedTuple):
    """What one action changed, by the images' real paths."""

    before: dict[str, Entry]
    after: dict[str, Entry]
    classes: list[str]
    """The classes before the action."""


class Journal:
    """The answers that were given for one labels `file`.

    Attributes:
        steps: The edits that can be undone, the latest last.
    """

    def __init__(self, run: Path, file: Path) -> None:
        self._path, self._folder = run / NAME, file.parent.resolve()
        self._file = relative_to(run.resolve(), str(self._folder / file.name))
        self.steps: list[Edit] = []
        self._latest: dict[str, Entry] = {}
        self._earlier = defaultdict[str, set[Entry]](set)
        for line in _lines(self._path):
            if line["file"] == self._file:
                self._replay(line)
        self._write({"action": "open"})

    def add(self, action: str, edit: Edit) -> None:
        """Record an `edit`, an `undo` of the last one, or that lost answers are to `stay` lost."""
        changes = {
            relative_to(self._folder, path): [edit.before[path], entry]
            for path, entry in edit.after.items()
        }
        line = {"action": action, "changes": changes, "classes": edit.classes}
        self._write(line)
        self._replay(line)

    def lost(self, entries: Mapping[str, Entry]) -> dict[str, Entry]:
        """The answers for which the file's `entries` have gone back to an earlier state."""
        lost = {}
        for path, answer in self._latest.items():
            now = entries.get(path, Entry())
            if now != answer and (now in self._earlier[path] or now == Entry()):
                lost[path] = answer
        return lost

    def _replay(self, line: dict[str, Any]) -> None:
        edit = Edit({}, {}, line.get("classes", []))
        for name, (before, after) in line.get("changes", {}).items():
            path = os.path.normpath(self._folder / name)
            edit.before[path], edit.after[path] = Entry(*before), Entry(*after)
            self._earlier[path].add(edit.before[path])
        self._latest |= edit.after
        if line["action"] == "edit":
            self.steps.append(edit)
        elif line["action"] == "undo":
            del self.steps[-1:]

    def _write(self, line: dict[str, Any]) -> None:
        if not os.access(self._path.parent, os.W_OK):  # A read-only run goes without.
            return
        with self._path.open("a", encoding="ascii") as file:
            # A line begins with its break, in case a kill has cut the last one short.
            file.write("\n" + json.dumps({"file": self._file} | line))
            file.flush()
            os.fsync(file.fileno())


def last_file(run: Path) -> Path | None:
    """The labels file that the page last had open."""
    names = [line["file"] for line in _lines(run / NAME)]
    return Path(os.path.normpath(run.resolve() / names[-1])) if names else None


def _lines(path: Path) -> Iterator[dict[str, Any]]:
    for text in path.read_bytes().splitlines() if path.exists() else ():
        with contextlib.suppress(ValueError):
            yield json.loads(text)
