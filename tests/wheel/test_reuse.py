"""An edited member keeps the blocks of its deflate stream that the edit leaves alone."""

import os
import random
import tempfile
import zipfile
import zlib
from contextlib import closing, contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfix._elf.outline import NO_OUTLINE
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel import codec, reuse
from wheelfix._wheel.pieces import PiecePacker
from wheelfix._wheel.splice import Splicer
from wheelfix._wheel.zipread import DEFLATED
from wheelfix._wheel.zipwrite import Packed

from lab import MODULE, contents, runpath

NOISE = random.Random(0).randbytes(300_000)
#: Words that come back at all distances, so that most blocks refer to those before them.
PROSE = b"".join(random.Random(0).choices([NOISE[n : n + 6] for n in range(0, 12_000, 6)], k=100_000))
SOURCES = {"noise": NOISE, "prose": PROSE, "zeros": bytes(300_000)}


@contextmanager
def in_a_zip(data, level=6, memory=4):
    """Little memory makes zlib write short blocks."""
    stream = zlib.compressobj(level, zlib.DEFLATED, -15, memory)
    raw = stream.compress(data) + stream.flush()
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(b"before" + raw + b"after")
        yield Packed(DEFLATED, 0, len(data), b"", len(raw), 0, file.fileno(), len(b"before"))


def reader(data):
    return lambda offset, size: bytes(data[offset : offset + size])


def pack(data, old, jobs=1):
    with closing(Runtime(os.environ, jobs)) as runtime:
        packed = PiecePacker(None, runtime, runtime.scratch, NO_OUTLINE).pack(reader(data), len(data), old)
        return b"".join(packed.chunks())


@settings(max_examples=60)
@given(
    st.lists(st.tuples(st.sampled_from(list(SOURCES)), st.integers(0, 300_000)), max_size=3),
    st.integers(0, 9),
    st.lists(st.tuples(st.integers(0, 900_000), st.integers(0, 3), st.binary(max_size=3)), max_size=3),
)
def test_any_edit_inflates_to_the_new_content_at_any_number_of_jobs(parts, level, edits):
    data = b"".join(SOURCES[kind][:size] for kind, size in parts) + bytes(400_000)
    edited = bytearray(data)
    for at, removed, added in edits:
        edited[at : at + removed] = added
    with in_a_zip(data, level) as old:
        (raw,) = {pack(edited, old, jobs) for jobs in (1, 3)}
    assert zlib.decompress(raw, -15) == edited


@pytest.mark.parametrize("library", ["zlib", "zlib-ng"])
@pytest.mark.parametrize("memory", [4, 9], ids=["short blocks", "long blocks"])
def test_all_is_kept_but_the_blocks_that_hold_an_edit_or_may_refer_to_it(library, memory):
    splicer = (
        Splicer("libz.so.1") if library == "zlib" else Splicer(pytest.importorskip("zlib_ng.zlib_ng").__file__, "zng_")
    )
    data, at = PROSE * 4, 1_000_000
    edited = data[:at] + b"edit" + data[at + 4 :]
    with in_a_zip(data, memory=memory) as old:
        runs = reuse.unchanged_runs(splicer, old, reader(edited))
        for span, bits in runs:
            assert span.stop <= at or span.start >= at + 4 + reuse.WINDOW
            before = edited[max(0, span.start - reuse.WINDOW) : span.start]
            assert codec.continues(before, reuse.as_piece(old, bits), edited[span.start : span.stop])
    assert sum(len(run.span) for run in runs) > len(data) * (0.95 if memory == 4 else 0.7)


def test_blocks_that_do_not_read_back_are_compressed_anew(monkeypatch):
    as_piece = reuse.as_piece
    monkeypatch.setattr(reuse, "as_piece", lambda old, bits: as_piece(old, range(bits.start + 1, bits.stop)))
    with in_a_zip(PROSE) as old:
        assert zlib.decompress(pack(PROSE, old), -15) == PROSE


def test_a_piece_must_leave_its_stream_open():
    stream = zlib.compressobj(wbits=-15)
    piece = stream.compress(b"text") + stream.flush(zlib.Z_SYNC_FLUSH)
    assert codec.continues(b"", piece, b"text")
    assert not any(codec.continues(b"", piece, other) for other in (b"tex", b"texts", b"test"))
    assert not codec.continues(b"", piece + stream.flush(), b"text")


def test_a_large_module_keeps_its_compression_unless_a_level_is_given(lab):
    (blob := lab.folder / "blob").write_bytes(PROSE * 4)
    outer = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")
    prelude = f'int outer(void); __asm__(".section .rodata; .incbin \\"{blob}\\"; .text");'
    wheel = lab.wheel(lab.extension("outer()", outer, runpath(outer.parent), prelude=prelude))
    members = contents(wheel)
    with zipfile.ZipFile(wheel, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in members.items():
            archive.writestr(name, data)

    def size(path):
        with zipfile.ZipFile(path) as archive:
            return archive.getinfo(MODULE).compress_size

    assert size(lab.repair(wheel, "-z", "5")) < 0.99 * size(wheel)
    assert size(output := lab.repair(wheel)) == pytest.approx(size(wheel), rel=0.01)
    assert lab.answer(output) == "42"
