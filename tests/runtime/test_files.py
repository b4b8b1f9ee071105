"""A lazy copy reads and writes as a whole copy would, and leaves its original alone."""

import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wheelfix._runtime import files
from wheelfix._runtime.scratch import Scratch

offsets = st.integers(0, 80)


@given(st.binary(max_size=50), st.lists(st.tuples(offsets, st.binary(min_size=1, max_size=30))), offsets, offsets)
def test_a_lazy_copy_behaves_as_a_whole_one(data, writes, start, size):
    with (
        tempfile.TemporaryDirectory() as folder,
        closing(Scratch(folder)) as scratch,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(files, "_BLOCK", 8)
        patch.setattr(files, "_BLOCKS_IN_MEMORY", 3)
        path, expected, touched = scratch.write(data), bytearray(data), set()
        with files.reading(path) as original, closing(files.LazyCopy(original, scratch)) as copy:
            for offset, new in writes:
                copy.write_at(offset, new)
                expected = expected.ljust(offset, b"\0")
                expected[offset : offset + len(new)] = new
                touched.update(range(offset, offset + len(new)))
            assert (copy.size, copy.read_at(0, 200)) == (len(expected), expected)
            assert copy.read_at(start, size) == expected[start : start + size]
            assert not (copy.is_untouched(start, size) and touched.intersection(range(start, start + size)))
        assert [file.read_bytes() for file in Path(path).parent.iterdir()] == [data]
