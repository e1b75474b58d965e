"""A Parquet or Arrow file of a Hugging Face image data set, as an archive of numbered rows."""

import bisect
import functools
import itertools
import json
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from guess_solo.data.archives import Archive
from guess_solo.data.labels import texts_of
from guess_solo.errors import InputError, NoImages

LABEL_COLUMNS = ("label", "labels", "fine_label", "class")
KEPT_GROUPS = 16


class Rows(Archive):
    def __init__(self, path: Path) -> None:
        self.path, self.is_parquet = path, path.suffix.lower() == ".parquet"
        try:
            if self.is_parquet:
                metadata, self.schema = parquet.read_metadata(path), parquet.read_schema(path)
                sizes = [metadata.row_group(k).num_rows for k in range(metadata.num_row_groups)]
            else:
                self.table = pa.ipc.open_stream(pa.memory_map(str(path))).read_all()
                self.schema, sizes = self.table.schema, [len(self.table)]
        except (pa.ArrowException, OSError) as error:
            raise InputError(f"{path} is damaged: {error}") from error
        columns = [field.name for field in self.schema if _holds_images(field.type)]
        if len(columns) != 1 and "image" not in columns:
            found = ", ".join(self.schema.names)
            raise NoImages(f"{path} needs one column of images, and has: {found}.")
        self.column = "image" if "image" in columns else columns[0]
        self.starts = list(itertools.accumulate(sizes, initial=0))
        self.members = {f"{row:07d}": row for row in range(self.starts[-1])}

    def read(self, name: str) -> bytes:
        group = bisect.bisect(self.starts, row := self.members[name]) - 1
        cells = _row_group(self, group) if self.is_parquet else self.table[self.column]
        if not (content := (cells[row - self.starts[group]].as_py() or {}).get("bytes")):
            raise OSError("its row holds no image")
        return content

    def images(self) -> dict[str, str | None]:
        """The text of each row's label."""
        column = next((name for name in LABEL_COLUMNS if name in self.schema.names), None)
        if column is None:
            return dict.fromkeys(self.members)
        kind = self.schema.field(column).type
        if pa.types.is_nested(getattr(kind, "value_type", kind)):
            raise InputError(
                f"The column {column} of {self.path} holds neither classes nor lists of them."
            )
        table = _reader(self.path).read([column], False) if self.is_parquet else self.table
        info = json.loads((self.schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
        feature = info.get("features", {}).get(column, {})
        feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
        try:
            texts = texts_of(table[column].to_pylist(), feature.get("names", ()))
        except InputError:  # They are measurements, which are refused where labels are used.
            texts = [str(value or "") for value in table[column].to_pylist()]
        return {name: text or None for name, text in zip(self.members, texts, strict=True)}


def _holds_images(kind: Any) -> bool:
    return pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0


def _reader(path: Path) -> Any:
    return parquet.ParquetFile(path, pre_buffer=False)  # Arrow's threads do not survive a fork.


@functools.lru_cache(KEPT_GROUPS)
def _row_group(rows: Rows, group: int) -> Any:
    return _reader(rows.path).read_row_group(group, [rows.column], use_threads=False)[0]
