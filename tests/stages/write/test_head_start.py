"""Libraries are compressed on a guess while the command line is imported. The guess never shows in the output."""

import io
import os
import random
import sys
import zlib

import pytest

from wheelfix._elf.facts import read_elf
from wheelfix._frontend.cli.console import Console
from wheelfix._frontend.cli.main import main
from wheelfix._stages.write.head_start import HeadStart
from wheelfix._wheel import codec

from lab import contents, environment, rpath, runpath, sh


def large_inner(lab, folder="lib", answer=42):
    """A library with a body of two pieces, on which the levels of compression differ."""
    words = random.Random(answer).choices([f"{number:x} " for number in range(999)], k=400_000)
    source = f'const char text[] = "{"".join(words)}"; int inner(void) {{ return {answer}; }}'
    return lab.library(f"{folder}/libinner.so.2", source)


def wheel_needing(lab, inner, *flags):
    outer = lab.library("lib/libouter.so.1", "int inner(void); int outer(void) { return inner(); }", inner, *flags)
    return lab.wheel(lab.extension("outer()", outer, runpath(outer.parent)))


def finished(wheel, **environ):
    head_start = HeadStart(str(wheel), environ)
    head_start.thread.join()
    return head_start


def repair(lab, wheel, head_start, *flags):
    said = io.StringIO()
    words = ["repair", str(wheel), "-w", str(lab.folder / "early"), *map(str, flags)]
    assert main(words, Console(said, said, {}), environment(None), head_start) == 0, said.getvalue()
    (output,) = (lab.folder / "early").iterdir()
    return output


@pytest.mark.parametrize("rule", ["RPATH", "$ORIGIN", "LD_LIBRARY_PATH"])
def test_a_library_is_guessed_through_its_user(lab, rule):
    inner = large_inner(lab, "lib/more")
    flags = {"RPATH": [rpath(inner.parent)], "$ORIGIN": [runpath("$ORIGIN/more")], "LD_LIBRARY_PATH": []}[rule]
    head_start = finished(wheel_needing(lab, inner, *flags), LD_LIBRARY_PATH="" if flags else f"/none:{inner.parent}")
    outline, data = read_elf(str(inner)).outline, inner.read_bytes()
    pieces = head_start.take(str(inner), outline)
    assert [span for span, _ in pieces] == outline.early_spans() and len(pieces) == 2
    assert all(zlib.decompressobj(-15).decompress(raw) == data[s.start : s.stop] for (s, _), raw in pieces.items())


def test_a_distributions_library_is_guessed(lab):
    gomp = os.path.realpath(sh("gcc", "-print-file-name=libgomp.so.1"))
    wheel = lab.wheel(lab.extension("omp_get_max_threads()", gomp, prelude="int omp_get_max_threads(void);"))
    outline = read_elf(gomp).outline
    assert [span for span, _ in finished(wheel).take(gomp, outline)] == outline.early_spans() != []


def test_the_systems_libraries_are_left_alone(lab):
    libc = os.path.realpath(sh("gcc", "-print-file-name=libc.so.6"))
    outline = read_elf(libc).outline
    wheel = lab.wheel(lab.extension("getpid()", prelude="int getpid(void);"))
    assert outline.early_spans() and finished(wheel).take(libc, outline) == {}


def test_its_pieces_are_not_compressed_again_and_give_the_same_wheel(lab, monkeypatch):
    inner = large_inner(lab)
    wheel = wheel_needing(lab, inner, runpath(inner.parent))
    head_start, compress, sizes = finished(wheel), codec.PieceDeflater.compress, []
    monkeypatch.setattr(
        codec.PieceDeflater, "compress", lambda self, data, kind: sizes.append(len(data)) or compress(self, data, kind)
    )
    output = repair(lab, wheel, head_start, "-j", "2")
    assert 0 < sum(sizes) < inner.stat().st_size // 10
    assert output.read_bytes() == lab.repair(wheel, "-j", "1").read_bytes() == lab.repair(wheel).read_bytes()
    assert lab.answer(output) == "42"


@pytest.mark.parametrize("level", ["0", "9"])
def test_its_pieces_are_not_used_at_another_level(lab, level):
    inner = large_inner(lab)
    wheel = wheel_needing(lab, inner, runpath(inner.parent))
    output = repair(lab, wheel, finished(wheel), "-z", level)
    assert output.read_bytes() == lab.repair(wheel, "-j", "1", "-z", level).read_bytes()


def test_a_wrong_guess_is_not_shipped(lab):
    guessed, meant = large_inner(lab, answer=41), large_inner(lab, "meant")
    wheel = wheel_needing(lab, guessed, runpath(guessed.parent))
    assert lab.answer(repair(lab, wheel, finished(wheel), "--lib-dir", meant.parent)) == "42"


def test_a_library_that_has_changed_since_is_compressed_anew(lab):
    inner = large_inner(lab)
    wheel = wheel_needing(lab, inner, runpath(inner.parent))
    head_start, data = finished(wheel), inner.read_bytes()
    at = len(data) // 3
    inner.write_bytes(data[:at] + b"changed" + data[at + 7 :])
    (shipped,) = (data for name, data in contents(repair(lab, wheel, head_start)).items() if "libs/libinner" in name)
    assert shipped[at : at + 7] == b"changed"


@pytest.mark.parametrize("make", [os.mkfifo, os.mkdir, lambda path: path.write_bytes(b"PK"), lambda path: None])
def test_bad_input_is_left_for_the_repair_to_report(lab, make):
    make(wheel := lab.folder / "pkg-1.0-py3-none-linux_x86_64.whl")
    assert lab.run("repair", wheel, "-w", lab.out).returncode == 1
    lab.assert_said(wheel.name)
    with_head_start = lab.said
    lab.run("repair", wheel, "-w", lab.out, "-j1")
    assert with_head_start == lab.said


def test_it_starts_before_the_slow_imports():
    code = "import sys, wheelfix._stages.write.head_start; print(*sys.modules)"
    assert not {"argparse", "dataclasses", "hashlib"} & set(sh(sys.executable, "-c", code).split())
