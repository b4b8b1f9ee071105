"""The zip writer and reader against zipfile, with the fast codecs and with zlib alone."""

import hashlib
import io
import os
import random
import sys
import tempfile
import zipfile
import zlib
from contextlib import closing, contextmanager

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.workers import Workers
from wheelfix._wheel import codec, pack
from wheelfix._wheel.zipread import DEFLATED, STORED, ZipError, ZipReader
from wheelfix._wheel.zipwrite import CompressedMember, ZipMember, ZipTimestamp, read_timestamp, verify_zip, write_zip

from support.lab import contents, need, sh
from support.zips import simple_wheel

names = st.text(st.characters(exclude_categories=["Cs", "Cc"], exclude_characters="/\\"), min_size=1, max_size=30)
bodies = st.builds(lambda data, times: data * times, st.binary(max_size=200), st.sampled_from([1, 2, 100]))
members = st.tuples(bodies, st.integers(0, 0o777), st.integers(-(2**33), 2**34))


@pytest.fixture(scope="module", params=["installed", "zlib-ng", "zlib"])
def codecs(request):
    with pytest.MonkeyPatch.context() as patch:
        if request.param != "installed":
            patch.setattr(codec, "_libdeflate", None)
        if request.param == "zlib":
            patch.setattr(codec, "_zlib", zlib)
        yield


@contextmanager
def new_packer(level=None, jobs=1):
    with closing(Runtime(os.environ, jobs)) as runtime:
        yield pack.Packer(level, runtime, runtime.scratch)


@settings(max_examples=60)
@given(st.dictionaries(names, members, max_size=6), st.integers(-1, 9))
def test_zipfile_reads_what_was_written(codecs, files, level):
    with new_packer(level) as packer, tempfile.TemporaryFile() as file:
        items = [
            ZipMember(name, mode, ZipTimestamp.at(epoch), packer.pack_bytes(data))
            for name, (data, mode, epoch) in files.items()
        ]
        write_zip(file, items, lambda done: None, Workers(1))
        file.flush()
        verify_zip(file.fileno(), items, Workers(1))
        with zipfile.ZipFile(file) as archive:
            found = [(i.filename, archive.read(i), i.external_attr >> 16) for i in archive.infolist()]
    assert found == [(name, data, 0o100000 | mode) for name, (data, mode, _) in files.items()]
    for item, (data, _, _) in zip(items, files.values(), strict=True):
        assert read_timestamp(*item.stamp) and item.packed.sha256 == hashlib.sha256(data).digest()
        assert item.packed.compressed_size <= len(data)


class Pipe(io.BytesIO):
    """zipfile writes data descriptors where it cannot seek."""

    def seek(self, *_):
        raise OSError


@settings(max_examples=60)
@given(
    st.dictionaries(names, st.tuples(bodies, st.sampled_from([0, 8, 8, 12, 14]), st.booleans()), max_size=4),
    st.sampled_from([io.BytesIO, Pipe]),
    st.text("abcPK\0", max_size=30),
    st.sampled_from([b"", b"#!/bin/sh\n"]),
)
def test_what_zipfile_wrote_is_read(codecs, files, kind, comment, prefix):
    with zipfile.ZipFile(buffer := kind(), "w") as archive:
        archive.comment = comment.encode()
        for name, (data, method, wide) in files.items():
            info = zipfile.ZipInfo(name)
            info.compress_type = method
            with archive.open(info, "w", force_zip64=wide) as member:
                member.write(data)
    with tempfile.TemporaryFile(buffering=0) as file:
        file.write(prefix + buffer.getvalue())
        reader = ZipReader(file.fileno())
        assert {entry.name: reader.read(entry) for entry in reader.entries} == {n: f[0] for n, f in files.items()}
    assert not reader.stale_headers and reader.stray_bytes == len(prefix) * bool(files)


def test_verification_notices_any_changed_byte_of_a_member(tmp_path):
    with new_packer() as packer, open(tmp_path / "zip", "w+b", buffering=0) as file:
        items = [ZipMember("name", 0o644, ZipTimestamp(), packer.pack_bytes(b"text " * 9))]
        write_zip(file, items, lambda done: None, Workers(1))
        # From the CRC to the end of the data.
        for at in range(14, 34 + items[0].packed.compressed_size):
            byte = os.pread(file.fileno(), 1, at)
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), at)
            with pytest.raises(ZipError):
                verify_zip(file.fileno(), items, Workers(1))
            os.pwrite(file.fileno(), byte, at)


def test_verification_notices_a_changed_byte_in_any_of_many_large_members(tmp_path):
    with new_packer(jobs=3) as packer, open(tmp_path / "zip", "w+b", buffering=0) as file:
        workers, noise = packer._runtime.workers, random.Random(0)
        items = [
            ZipMember(str(n), 0o644, ZipTimestamp(), packer.pack_bytes(noise.randbytes(n * 150_000)))
            for n in range(1, 9)
        ]
        write_zip(file, items, lambda done: None, workers)
        verify_zip(file.fileno(), items, workers)
        for entry in ZipReader(file.fileno()).entries:
            byte = os.pread(file.fileno(), 1, at := entry.offset + entry.size)
            os.pwrite(file.fileno(), bytes([byte[0] ^ 1]), at)
            with pytest.raises(ZipError, match=f"for {entry.name}"):
                verify_zip(file.fileno(), items, workers)
            os.pwrite(file.fileno(), byte, at)


class Sparse(io.FileIO):
    def write(self, data):
        return self.seek(len(data), os.SEEK_CUR) if len(data) >= 1 << 20 else super().write(data)


def test_sizes_and_offsets_past_4_gb(tmp_path):
    """The large member is a hole in the file. scripts/scaling.py repairs a real one."""

    class Hole(CompressedMember):
        def chunks(self):
            return [bytes(1 << 20)] * (self.size >> 20)

    size = 4097 << 20
    with new_packer() as packer, Sparse(tmp_path / "big.zip", "w+") as file:
        after = ZipMember("after", 0o644, ZipTimestamp(), packer.pack_bytes(b"still here"))
        write_zip(
            file,
            [ZipMember("big", 0o644, ZipTimestamp(), Hole(STORED, 0, size, b"", size, 0, b"")), after],
            lambda _: None,
            Workers(1),
        )
        reader = ZipReader(file.fileno())
        assert (
            reader.entries[0].size == size and reader.data_offset(reader.entries[0]) + size == reader.entries[1].offset
        )
        assert reader.read(reader.entries[1]) == b"still here"
    with zipfile.ZipFile(tmp_path / "big.zip") as archive:
        assert (archive.getinfo("big").file_size, archive.read("after")) == (size, b"still here")
    assert sh(need("unzip"), "-p", tmp_path / "big.zip", "after") == "still here"
    (tmp_path / "big.zip").unlink()


@pytest.mark.parametrize("size", [4 << 20, (5 << 20) + 1])
@pytest.mark.parametrize(("level", "method"), [(6, DEFLATED), (0, STORED)])
def test_a_file_packed_in_pieces_is_one_stream_whatever_the_threads(codecs, tmp_path, monkeypatch, size, level, method):
    monkeypatch.setattr(pack, "LARGEST_WHOLE", 1 << 20)
    data = (random.Random(0).randbytes(20_001) * 300)[:size]
    (tmp_path / "file").write_bytes(data)
    (tmp_path / "zip").write_bytes(b"before" + data + b"after")
    stored = CompressedMember(
        STORED, zlib.crc32(data), size, hashlib.sha256(data).digest(), size, zlib.crc32(data), 0, 6
    )
    with new_packer(level, 1) as one, new_packer(level, 3) as three, open(tmp_path / "zip", "rb") as source:
        results = [
            one.pack_file(str(tmp_path / "file")),
            three.pack_stored(stored._replace(source=source.fileno())),
        ]
        (raw,) = {b"".join(packed.chunks()) for packed in results}
    assert (zlib.decompress(raw, -15) if method == DEFLATED else raw) == data
    assert {packed[:6] for packed in results} == {(method, *stored[1:4], len(raw), zlib.crc32(raw))}


@settings(max_examples=40)
@given(st.sampled_from([1, 1 << 20, (1 << 20) + 1, 3 << 20]), st.sampled_from([7, 1000, 1 << 20]), st.integers(0, 9))
def test_streamed_inflation_is_bounded_and_notices_a_cut(codecs, size, step, cut):
    raw = zlib.compress(bytes(size), 9)[2:-4]
    raw = raw[: len(raw) - cut]
    stream = codec.inflate_stream([raw[at : at + step] for at in range(0, len(raw), step)], size)
    if cut:
        with pytest.raises(codec.CodecError):
            list(stream)
    else:
        pieces = list(stream)
        assert b"".join(pieces) == bytes(size) and max(map(len, pieces)) <= codec.CHUNK


@pytest.mark.parametrize("absent", [["deflate", "zlib_ng"], ["deflate"], ["zlib_ng"]])
def test_a_repair_without_some_codecs_gives_the_same_files(lab, absent):
    wheel = simple_wheel(lab, lab.chain(), {"pkg/large": b"0123456789" * 900_000})
    usual = contents(lab.repair(wheel, "-z", "6"))
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); from wheelfix.__main__ import run; run()"
    sh(sys.executable, "-c", code, "repair", wheel, "-z", "6", "-w", lab.folder / "zlib")
    (output,) = (lab.folder / "zlib").iterdir()
    assert contents(output) == usual and lab.answer(output) == "42"
