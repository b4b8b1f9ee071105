"""Threads that parse different files do not wait for each other."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from wheelfix._elf.image import Image


def test_two_threads_read_the_same_table_of_two_files_at_once():
    data, both_reading = Path(sys.executable).read_bytes(), threading.Barrier(2, timeout=20)

    def read_at(offset, size):
        both_reading.wait()
        return data[offset : offset + size]

    def segments(_):
        image = Image(read_at, len(data))
        assert image.segments is image.segments
        return image.segments

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(segments, range(2))) == [Image.of_bytes(data).segments] * 2
