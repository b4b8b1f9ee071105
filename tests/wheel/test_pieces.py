"""Large members are compressed in pieces, which join into one stream."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from wheelfix._model.errors import MachineError
from wheelfix._runtime.runtime import Runtime
from wheelfix._wheel import codec, pack
from wheelfix._wheel.wheel import open_wheel

from support.lab import MODULE, contents, runpath

TABLE = f"char table[{pack.LARGEST_WHOLE}]"


@pytest.fixture
def packer(monkeypatch, tmp_path):
    monkeypatch.setattr(pack, "LARGEST_WHOLE", 1 << 20)
    with closing(Runtime({"TMPDIR": str(tmp_path)}, 2)) as runtime:
        yield pack.Packer(None, runtime, runtime.scratch)


@pytest.mark.parametrize("size", [1 << 20, 3 << 20])
def test_a_compressor_that_alters_the_content_is_caught(packer, monkeypatch, size):
    for name in ("deflate", "deflate_piece"):
        real = getattr(codec, name)
        monkeypatch.setattr(codec, name, lambda data, *rest, real=real: real(b"x" + data[1:], *rest))
    with pytest.raises(MachineError) as caught:
        packer.pack_file(packer.scratch.write(bytes(size)))
    assert [finding.code for finding in caught.value.findings] == ["verify-failed"]


def large_module(lab):
    """A module too large to compress whole, that needs a library, so that a repair patches it."""
    outer = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")
    return lab.extension("outer() + table[0]", outer, runpath(outer.parent), prelude=TABLE + " = {0, 1};")


def test_a_large_patched_module_is_the_same_at_any_number_of_jobs(lab):
    wheel = lab.wheel({"pkg/__init__.py": "", MODULE: large_module(lab)})
    (_,) = {(output := lab.repair(wheel, "-j", jobs)).read_bytes() for jobs in ("1", "2", "5")}
    assert len(contents(output)[MODULE]) > pack.LARGEST_WHOLE and lab.answer(output) == "42"


def test_a_large_vendored_library_is_the_same_at_any_number_of_jobs(lab):
    outer = lab.library("lib/libouter.so.1", TABLE + " = {42}; int outer(void) { return table[0]; }")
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
