"""Fuzz targets for text formats. Each imports wheelfix itself, for atheris to instrument."""

import ast
import base64
import gzip
from collections.abc import Iterator
from pathlib import Path

from fuzzing import Target


def names_target(folder: Path) -> Target:
    """Fuzz the names of wheels and modules, and the requirements. The first line is a name, the rest METADATA."""
    from wheelfix._model.errors import BadWheelError
    from wheelfix._platforms.pythons import compatible_pythons, split_suffix
    from wheelfix._wheel.metadata import parse_fields
    from wheelfix._wheel.names import parse_name
    from wheelfix._wheel.requirements import Markers, admitted_minors

    def run(data: bytes) -> None:
        filename, _, text = data.decode("utf-8", "replace").partition("\n")
        split_suffix(filename)
        try:
            name, _ = parse_name(filename)
        except BadWheelError:
            return
        assert parse_name(str(name))[0] == name
        compatible_pythons(name.interpreters, name.abis)
        metadata = parse_fields(text)
        admitted_minors(metadata)
        for extras in (None, ()):
            Markers(name, metadata, "x86_64").requirements(metadata, extras)

    return run


def names_seeds(folder: Path) -> Iterator[bytes]:
    yield b"p/m.cpython-313t-x86_64-linux-gnu.so\n"
    yield b"p-1.0-1-cp311-cp311-linux_x86_64.whl\nRequires-Dist: a[x]>=1; os_name == 'nt' or extra == 'b'\n"
    yield b"p_q-1!2+c-cp39-abi3-manylinux_2_17_x86_64-v3.whl\nRequires-Python: >=3.12,!=3.13.*,<3.15\n"
    yield b'p-1-pp310-none-any (1).whl\nRequires-Dist: a @ file:///a ; python_version < "3.11" and extra == "b"\n'


def copyright_target(folder: Path) -> Target:
    """Fuzz the reader of Debian's copyright files."""
    from wheelfix._provenance.copyleft import copyleft
    from wheelfix._provenance.dpkg import read_paragraphs, with_licences
    from wheelfix._provenance.package import Package

    def run(data: bytes) -> None:
        package = with_licences(Package("foo"), "libfoo.so.1", read_paragraphs(data.decode("utf-8", "replace")))
        copyleft(package.licence, [data], package.other_licences)

    return run


def copyright_seeds(folder: Path) -> Iterator[bytes]:
    yield (
        b"Format: https://www.debian.org/doc/packaging-manuals/copyright-format/1.0/\n\n"
        b"Files: *\nLicense: GPL-2+ or MIT\n text\n\nFiles: libfoo/*\n src/f?o.[ch]\nLicense: LGPL-2.1+\n"
    )


def python_target(folder: Path) -> Target:
    """Fuzz the editor of Python files. A file must keep its statements, and gain only those that are inserted."""
    from wheelfix._wheel.provider_loading import libraries_loaded_by
    from wheelfix._wheel.python_source import parse_source

    def run(data: bytes) -> None:
        libraries_loaded_by(data)
        if (source := parse_source(data)) is None:
            return
        edited = parse_source(source.with_insertions([(source.body_start, "\nadded_by_the_fuzzer\n")]))
        assert edited is not None
        added = ast.dump(ast.parse("added_by_the_fuzzer").body[0])
        before, after = (
            [dump for statement in ast.parse(one.text).body if (dump := ast.dump(statement)) != added]
            for one in (source, edited)
        )
        assert before == after

    return run


def python_seeds(folder: Path) -> Iterator[bytes]:
    yield b'"""Doc."""; from __future__ import annotations; import ctypes\nctypes.CDLL(f"libf.so.{1}", mode=1)\n'
    yield b"# coding: latin-1\r\n@a\r\ndef f(\xe9='\xe9'):\r\n\treturn cdll['libf.so']"
    yield b"\xef\xbb\xbf#!/usr/bin/env python\n\x0cfrom ctypes.util import find_library as f\nx = f('a') \\\n + ''\n"
    yield b"def f():\n    shared_libraries = [('libf.so', ('a/lib',), 'a')]\n"


def secrets_target(folder: Path) -> Target:
    """Fuzz the search for keys and credentials in a file's content."""
    from wheelfix._provenance.secrets import secret_by_content
    from wheelfix._provenance.wording import reads_as_a_licence

    def run(data: bytes) -> None:
        secret_by_content("LICENSE", data, is_licence=True)
        secret_by_content("settings.ini", data, is_licence=False)
        reads_as_a_licence(data)

    return run


def secrets_seeds(folder: Path) -> Iterator[bytes]:
    text = "Permission is hereby granted\nSerial number: 4F2A-99C1\npassword = x\n"
    yield from (text.encode(), text.encode("utf-16"), gzip.compress(text.encode()), base64.b64encode(text.encode()))
