"""A large file is compressed in pieces, some of them ahead of its edit, and they join into one stream."""

import os
import random
import threading
import zlib
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfix._elf import outline as outlines
from wheelfix._elf.outline import Outline
from wheelfix._model.errors import MachineError
from wheelfix._runtime.files import reading
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.workers import Allowance
from wheelfix._wheel import codec, pack, splice
from wheelfix._wheel.splice import Splicer
from wheelfix._wheel.wheel import open_wheel

from lab import MODULE, contents, runpath

PIECE = 1 << 16
NOISE = random.Random(0).randbytes(200_000)
#: Runs of noise, text and zeros, for which a compressor writes stored, dynamic and fixed blocks.
runs = st.builds(
    lambda source, size: source[:size],
    st.sampled_from([NOISE, NOISE.hex().encode(), bytes(200_000)]),
    st.integers(0, 40) | st.integers(0, 200_000),
)
mixtures = st.lists(runs, max_size=4).map(b"".join)


@pytest.fixture(scope="module", params=["zlib", "zlib-ng"])
def splicer(request):
    if request.param == "zlib":
        return Splicer("libz.so.1")
    return Splicer(pytest.importorskip("zlib_ng.zlib_ng").__file__, "zng_")


@settings(max_examples=100)
@given(st.lists(mixtures, min_size=1, max_size=3), st.integers(1, 9))
def test_reopened_streams_join_into_one(splicer, parts, level):
    joined = b"".join(splicer.reopen(codec.deflate(part, level), part) for part in parts)
    stream = zlib.decompressobj(-15)
    assert stream.decompress(joined) == b"".join(parts) and not stream.eof
    assert stream.decompress(codec.END_OF_STREAM) == b"" and stream.eof and not stream.unused_data


@settings(max_examples=100)
@given(mixtures, st.integers(1, 9), st.integers(0, 40) | st.integers(0, 400_000))
def test_a_stream_is_reopened_alike_wherever_its_last_block_is_looked_for(splicer, data, level, longest):
    finished = codec.deflate(data, level)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(splice, "_LONGEST_BLOCK", len(data))
        expected = splicer.reopen(finished, data)
        patch.setattr(splice, "_LONGEST_BLOCK", longest)
        assert expected and splicer.reopen(finished, data) == expected
        assert splicer.reopen(finished, b"x" + data[1:]) is None or data[:1] == b"x"


@settings(max_examples=40)
@given(mixtures)
def test_a_stream_of_other_content_is_not_reopened(splicer, data):
    finished = bytes(codec.deflate(data + b"ab", None))
    for other in (data + b"a", data + b"ac", data + b"abc", b""):
        assert splicer.reopen(finished, other) is None
    for damaged in (finished[:-1], finished + b"\0", b""):
        assert splicer.reopen(damaged, data + b"ab") is None


@given(st.binary(), st.binary())
def test_two_checksums_combine(first, second):
    assert codec.crc32_of_both(zlib.crc32(first), zlib.crc32(second), len(second)) == zlib.crc32(first + second)


@pytest.fixture
def packer(monkeypatch, tmp_path):
    monkeypatch.setattr(outlines, "LARGEST_LATE_BODY", PIECE)
    monkeypatch.setattr(pack, "LARGEST_WHOLE", PIECE)
    monkeypatch.setattr(outlines, "PIECE", PIECE)
    with closing(Runtime({"TMPDIR": str(tmp_path)}, 2)) as runtime:
        yield pack.Packer(None, runtime, runtime.scratch)


@given(st.integers(0, 5 * outlines.PIECE), st.integers(0, 6 * outlines.PIECE), st.integers(0, 6 * outlines.PIECE))
def test_the_pieces_cover_a_file_whatever_its_body(size, start, stop):
    spans = list(outlines.cut([0, min(start, size), min(stop, size), size]))
    assert [0, *(span.stop for span in spans)] == [*(span.start for span in spans), size]
    assert all(0 < len(span) <= outlines.PIECE for span in spans)


@pytest.mark.parametrize("in_memory", [0, 1 << 20])
def test_work_ahead_is_used_only_for_the_pieces_that_an_edit_keeps(packer, tmp_path, monkeypatch, in_memory):
    packer._runtime._kept = Allowance(in_memory)
    original, outline = NOISE.hex().encode()[: 3 * PIECE + 200], Outline(range(100, 3 * PIECE + 100), range(2 * PIECE))
    edited = bytearray(original + b"appended")
    edited[5] ^= 1
    # Adding the CRC's own polynomial changes a piece and keeps its CRC.
    for at, byte in enumerate(b"\x41\x06\x71\xdb\x01", 2 * PIECE):
        edited[at] ^= byte
    assert zlib.crc32(edited[PIECE + 100 :][:PIECE]) == zlib.crc32(original[PIECE + 100 :][:PIECE])
    (tmp_path / "original").write_bytes(original)
    (tmp_path / "edited").write_bytes(edited)
    compress, sizes, done = codec.PieceDeflater.compress, [], threading.Event()

    def counted(self, data, is_constants):
        sizes.append(len(data))
        return compress(self, data, is_constants)

    def pack_edited():
        with reading(str(tmp_path / "edited")) as file:
            return packer.pack_open_file(file, str(tmp_path / "original"), outline)

    monkeypatch.setattr(codec.PieceDeflater, "compress", counted)
    packer.compress_ahead(str(tmp_path / "original"), outline)
    packer._runtime.workers.when_idle(lambda _: done.set(), [0])
    assert done.wait(60)
    packed = pack_edited()
    # Three pieces were done ahead, and two of them serve.
    assert sorted(sizes[3:]) == [100, 108, PIECE]
    on_disk = sorted(source for source in packed.source if isinstance(source, str))
    assert sorted(map(str, tmp_path.glob("wheelfix-*/*"))) == on_disk and len(on_disk) == (0 if in_memory else 3)
    raw = b"".join(packed.chunks())
    assert zlib.decompress(raw, -15) == edited
    assert raw == b"".join(pack_edited().chunks())


def test_pieces_join_where_no_zlib_can_reopen_them(packer, monkeypatch):
    monkeypatch.setattr(codec, "_splicer", lambda: None)
    data = NOISE.hex().encode()
    packed = packer.pack_file(packer.scratch.write(data))
    assert len(packed.source) > 2 and zlib.decompress(b"".join(packed.chunks()), -15) == data


@pytest.mark.parametrize("size", [PIECE, 3 * PIECE])
def test_a_compressor_that_alters_the_content_is_caught(packer, monkeypatch, size):
    for name in ("deflate", "_deflate_with_zlib"):
        real = getattr(codec, name)
        monkeypatch.setattr(codec, name, lambda data, *rest, real=real: real(b"x" + data[1:], *rest))
    with pytest.raises(MachineError) as caught:
        packer.pack_file(packer.scratch.write(bytes(size)))
    assert [finding.code for finding in caught.value.findings] == ["verify-failed"]


def large_module(lab):
    """A module of over 9 MB that needs a library, so that a repair patches it."""
    outer = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")
    return lab.extension("outer() + table[0]", outer, runpath(outer.parent), prelude="char table[9 << 20] = {0, 1};")


def test_a_large_patched_module_is_the_same_at_any_number_of_jobs(lab):
    wheel = lab.wheel({"pkg/__init__.py": "", MODULE: large_module(lab)})
    (_,) = {(output := lab.repair(wheel, "-j", jobs)).read_bytes() for jobs in ("1", "2", "5")}
    assert len(contents(output)[MODULE]) > pack.LARGEST_WHOLE and lab.answer(output) == "42"


def test_a_large_vendored_library_is_the_same_at_any_number_of_jobs(lab):
    outer = lab.library("lib/libouter.so.1", "char table[9 << 20] = {42}; int outer(void) { return table[0]; }")
    wheel = lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))
    (_,) = {(output := lab.repair(wheel, "-j", jobs)).read_bytes() for jobs in ("1", "4")}
    assert lab.answer(output) == "42"


def test_a_large_binary_can_be_extracted_twice(lab):
    module = large_module(lab)
    with closing(Runtime(os.environ)) as runtime, open_wheel(str(lab.wheel({MODULE: module})), runtime) as wheel:
        (member,) = (member for member in wheel.members.values() if member.elf)
        for _ in range(2):
            path = Path(wheel.extract(member))
            assert path.read_bytes() == module.read_bytes()
            path.unlink()
