"""Writes features one part at a time, so that they need not fit in memory."""

import zipfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from guess_solo.classify.columns import Cells, beside_the_table
from guess_solo.data.boxes import file_of
from guess_solo.data.sources.sheets import BOX_TITLE
from guess_solo.data.table import Table
from guess_solo.errors import InputError, require_extra
from guess_solo.runs.files import replacing
from guess_solo.runs.outputs import check_output, writing

PARQUET, PART = ".parquet", "part-{:05}.parquet"


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() == PARQUET


def check_parquet(folder: Path) -> list[Path]:
    """Refuse a folder that cannot be written, and return the earlier parts in it."""
    require_extra("parquet", "pyarrow")
    if folder.is_file():
        raise InputError(f"{folder} is a file, and Parquet is written as a folder of parts.")
    earlier = sorted(folder.glob(f"*{PARQUET}"))
    for path in [*earlier, folder / PART.format(0)]:
        check_output(path)
    return earlier


def write_features(
    out: Path, parts: Iterable[np.ndarray], table: Table, skipped: np.ndarray
) -> None:
    """Write an .npz or Parquet. Together, the `parts` have a row for each of the `table`'s."""
    columns = beside_the_table(table, {"embedding": []})
    del columns["embedding"]
    if is_parquet(out):
        return _write_parquet(out, parts, columns)
    paths = np.array([file_of(name) for name in table.paths])
    arrays = {"paths": paths, "skipped": skipped}
    if any(table.boxes):
        arrays["boxes"] = np.array(columns[BOX_TITLE])
    if any(row.line for row in table.rows):
        kinds = [(name, np.array(cells).dtype) for name, cells in columns.items()]
        arrays["table"] = np.array(list(zip(*columns.values(), strict=True)), kinds)
    with writing(out), replacing(out) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, values)
        with archive.open("embeddings.npy", "w", force_zip64=True) as file:
            for number, part in enumerate(parts):
                if not number:
                    shape = {"shape": (len(paths), part.shape[1]), "fortran_order": False}
                    np.lib.format.write_array_header_1_0(file, {"descr": "<f4", **shape})
                file.write(np.ascontiguousarray(part, "<f4").data)


def _write_parquet(folder: Path, parts: Iterable[np.ndarray], columns: Cells) -> None:
    """Remove the earlier parts first, so that a killed command leaves no mix of two outputs."""
    for earlier in check_parquet(folder):
        earlier.unlink()
    import pyarrow as pa
    from pyarrow import parquet

    start = 0
    for number, part in enumerate(parts):
        end = start + len(part)
        texts = {
            name: [cell.encode(errors="backslashreplace").decode() for cell in cells[start:end]]
            for name, cells in columns.items()
        }
        vectors = pa.FixedSizeListArray.from_arrays(part.ravel(), part.shape[1])
        table = pa.table({"path": texts["path"], "embedding": vectors} | texts)
        path, start = folder / PART.format(number), end
        with writing(path), replacing(path) as draft:
            parquet.write_table(table, draft, use_dictionary=False, compression="none")
