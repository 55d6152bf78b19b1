import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis.extra import numpy as arrays

from train import InputError
from train.data import RowFile

TABLE = np.arange(600, dtype=">i4").reshape(100, 2, 3)


@given(arrays.arrays(arrays.integer_dtypes() | arrays.floating_dtypes(), arrays.array_shapes()))
def test_rows_come_back_as_they_went_in(table):
    rows = RowFile.temporary(table.shape[1:], table.dtype)
    rows.append(table[0])
    rows.extend(io.BytesIO(table[1:].tobytes()), len(table) - 1, "stream")
    np.testing.assert_array_equal(list(rows), table)
    np.testing.assert_array_equal(np.concatenate(list(rows.blocks())), table)
    np.testing.assert_array_equal(rows[-1], table[-1])


def test_threads_read_a_file_in_place(tmp_path):
    (tmp_path / "x").write_bytes(b"head" + TABLE.tobytes() + b"tail" * 9)
    rows = RowFile.open(tmp_path / "x", (2, 3), ">i4", count=100, offset=4)
    order = np.random.default_rng(0).integers(100, size=1000)
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_array_equal(list(pool.map(rows.__getitem__, order)), TABLE[order])
    with pytest.raises(IndexError):
        rows[100]
    (tmp_path / "x").write_bytes(b"")
    with pytest.raises(InputError, match="x became shorter"):
        rows[0]


def test_missing_rows_are_counted(tmp_path):
    (tmp_path / "x").write_bytes(TABLE.tobytes()[:-1])
    with pytest.raises(InputError, match="x is truncated: it holds 99 of its 100 rows"):
        RowFile.open(tmp_path / "x", (2, 3), ">i4", count=100)
    with pytest.raises(InputError, match="y is truncated: it holds 1 of its 2 rows"):
        RowFile.temporary((2,), np.uint8).extend(io.BytesIO(b"abc"), 2, "y")


def test_reading_everything_keeps_nothing(tmp_path):
    with (tmp_path / "x").open("wb") as file:
        file.truncate(2**27)
    rows = RowFile.open(tmp_path / "x", (2**16,), np.uint8, count=2**11)
    before = psutil.Process().memory_info().rss
    assert not any(row.any() for row in rows)
    assert sum(len(block) for block in rows.blocks()) == 2**11
    assert psutil.Process().memory_info().rss - before < 2**24
