"""Module suffixes and the stable ABI: table tests, and real interpreters to hold the table against."""

import json
import sys

import pytest

from wheelfix._platforms.libc import GLIBC, MUSL
from wheelfix._platforms.pythons import PythonBuild, split_suffix
from wheelfix._stages.judge.python_abi import corrected_name

from support.graphs import contents_of, graph_of, host, imported, own, program, shared, summary
from support.lab import PROJECT, sh

GNU = "x86_64-linux-gnu"


def module(suffix, *needs, stem="m", **fields):
    return own(f"pkg/{stem}{suffix}.so", *needs, **{"defines": [f"PyInit_{stem}"]} | fields)


def judged(tag, *nodes, metadata="", **platform):
    """The tag that a repair gives the wheel, and the findings."""
    graph = graph_of(*nodes, **platform)
    name, findings = corrected_name(contents_of(graph, tag=f"{tag}-linux_x86_64", metadata=metadata), graph)
    return "-".join(str(name).split("-")[2:4]), findings


@pytest.mark.parametrize(
    ("tag", "suffixes", "importable"),
    [
        ("cp39-abi3", [".abi3"], True),
        ("cp39-abi3", [""], True),
        ("cp311-abi3", [f".abi3-{GNU}"], False),
        ("cp311-abi3", [f".abi3-{GNU}", ".abi3"], True),
        ("cp315-abi3", [f".abi3-{GNU}"], True),
        ("cp315-abi3", [".abi3-aarch64-linux-gnu"], False),
        ("cp314-abi3", [".abi3t"], False),
        ("cp315-abi3.abi3t", [".abi3t"], True),
        ("cp315-abi3.abi3t", [f".abi3t-{GNU}"], True),
        ("cp315-abi3.abi3t", [".abi3"], False),
        ("cp313-cp313t", [".abi3"], True),
        ("cp314-cp314t", [".abi3"], True),
        ("cp314-cp314t", [".abi3t"], False),
        ("cp315-cp315t", [".abi3"], False),
        ("cp314-cp314t", [f".cpython-314-{GNU}"], False),
        ("cp311-cp311d", [f".cpython-311-{GNU}"], True),
        ("cp311-abi3", [f".cpython-311-{GNU}"], False),
        ("cp311-abi3", [f".cpython-311-{GNU}", ""], True),
        ("cp311-cp311", [".cpython-311"], False),
        ("cp34-cp34m", [".cpython-34m"], True),
        ("cp311-cp311", [".cpython-311-darwin"], False),
        ("cp311-cp311", [".cpython-311-x86_64-linux-musl"], False),
        ("cp311-cp311", [".cpython-311-x86_64-linux-android"], False),
        ("cp311-cp311", [f".pypy311-pp73-{GNU}"], False),
        ("cp311-cp311", [".graalpy242-311-native-x86_64-linux"], False),
        ("pp311-pypy311_pp73", [f".pypy311-pp73-{GNU}"], True),
        ("pp311-pypy311_pp73", [".pypy311-pp73-aarch64-linux-gnu"], False),
        ("pp311-pypy311_pp73", [".abi3"], False),
        ("graalpy310-graalpy230_310_native", [".graalpy230-310-native-x86_64-linux"], True),
        ("cp311.pp311-cp311.pypy311_pp73", [f".cpython-311-{GNU}", f".pypy311-pp73-{GNU}"], True),
    ],
)
def test_every_python_that_the_tag_admits_must_import_some_build_of_a_module(tag, suffixes, importable):
    assert summary(judged(tag, *map(module, suffixes))[1]) == ([] if importable else ["wrong-interpreter"])


@pytest.mark.parametrize(
    ("arch", "libc", "tag", "suffix", "importable"),
    [
        ("x86_64", MUSL, "cp310-cp310", f".cpython-310-{GNU}", True),
        ("x86_64", MUSL, "cp310-cp310", ".cpython-310-x86_64-linux-musl", True),
        ("x86_64", MUSL, "cp311-cp311", f".cpython-311-{GNU}", False),
        ("armv7l", MUSL, "cp311-cp311", ".cpython-311-arm-linux-musleabihf", True),
        ("armv7l", GLIBC, "cp311-cp311", ".cpython-311-arm-linux-gnueabi", False),
        ("i686", GLIBC, "cp311-cp311", ".cpython-311-i386-linux-gnu", True),
        ("i686", GLIBC, "pp311-pypy311_pp73", ".pypy311-pp73-x86-linux-gnu", True),
    ],
)
def test_the_suffix_names_the_platform_as_its_python_does(arch, libc, tag, suffix, importable):
    findings = judged(tag, module(suffix, arch=arch), arch=arch, libc=libc)[1]
    assert summary(findings) == ([] if importable else ["wrong-interpreter"])


@pytest.mark.parametrize(("version", "abi"), [("3.14", "cp314t"), ("3.15", "cp315")])
def test_a_real_interpreter_imports_the_suffixes_that_we_say_it_does(cached, version, abi):
    def create(prefix):
        sh(sys.executable, PROJECT / "scripts/conda_prefix.py", prefix, f"python={version}.*=*_{abi}")

    code = "import importlib.machinery as m, json; print(json.dumps(m.EXTENSION_SUFFIXES))"
    real = set(json.loads(sh(cached(f"conda-python-{abi}", create) / "bin/python", "-c", code)))
    kinds = ["abi3", "abi3t", *(f"cpython-{minor}{flag}" for minor in (314, 315) for flag in ("", "t"))]
    tried = {".so", *(f".{kind}{triplet}.so" for kind in kinds for triplet in ("", f"-{GNU}", "-x86_64-linux-musl"))}
    suffixes = {text: split_suffix(f"m{text}")[1] for text in tried}
    python = PythonBuild(abi.rstrip("t"), abi)
    fitting = {text for text, suffix in suffixes.items() if suffix.triplet in suffix.triplets("x86_64", GLIBC)}
    assert {text for text in fitting if suffixes[text].is_imported_by(python)} == real


NEWER = [("abi3-too-new", "3.11", ("PyType_GetName",))]


@pytest.mark.parametrize(
    ("tag", "node", "expected"),
    [
        ("cp39-abi3", module(".abi3", imports=["PyLong_FromLong", "_Py_NoneStruct", "PyOS_AfterFork_Child"]), []),
        ("cp39-abi3", module(".abi3", imports=["PyType_GetName"]), NEWER),
        ("cp39-abi3", module("", imports=["PyType_GetName"]), NEWER),
        ("cp39-abi3", module(".abi3", host("libglue.so", imports=["PyType_GetName"])), NEWER),
        ("cp311-abi3", module(".abi3", imports=["PyType_GetName"]), []),
        ("cp39-cp39", module(".abi3", imports=["_PyLong_NumBits"]), []),
        ("cp39-abi3", module(".abi3", imports=[imported("PyType_GetName", weak=True)]), []),
        ("cp39-abi3", program("pkg/tool", imports=["PyType_GetName"]), []),
        ("cp39-abi3", module("", defines=["PyModExport_m"]), [("abi3-too-new", "3.15", ("PyModExport_m",))]),
        ("cp39-abi3", module(".abi3", imports=["_PyLong_NumBits"]), [("abi3-unstable", None, ("_PyLong_NumBits",))]),
        ("cp315-abi3t", module(".abi3t", imports=["_Py_RefTotal"]), [("abi3-unstable", None, ("_Py_RefTotal",))]),
        ("cp39-abi3", module(".abi3", host("libside.so", defines=["PySide_Init"]), imports=["PySide_Init"]), []),
        ("cp39-abi3", module(".abi3", shared("libshiboken6.abi3.so.6"), imports=["PyEnumMeta_Check"]), []),
    ],
)
def test_what_an_abi3_wheel_loads_is_held_against_the_stable_abi(tag, node, expected):
    assert summary(judged(tag, node)[1], "version", "symbols") == expected


def test_a_build_for_one_python_beside_the_stable_one_may_use_all_of_that_python():
    helper = host("libfast.so", imports=["_PyLong_NumBits"])
    specific = module(f".cpython-312-{GNU}", helper, imports=["PyType_GetName"])
    assert judged("cp39-abi3", module(".abi3"), specific, module(".abi3t", imports=["PyType_GetName"]))[1] == []


@pytest.mark.parametrize(
    ("tag", "suffix", "imports", "requires", "expected"),
    [
        ("py3-none", ".abi3", [], None, "cp32-abi3"),
        ("py3-none", ".abi3", ["PyModuleDef_Init"], None, "cp35-abi3"),
        ("py3-none", ".abi3", ["PyType_GetName"], ">=3.9", "cp311-abi3"),
        ("py3-none", ".abi3", ["PyType_GetName"], ">=3.12", "cp312-abi3"),
        ("py3-none", ".abi3", [], ">3.8", "cp38-abi3"),
        ("py3-none", ".abi3", [], ">=3.7,>=3.10", "cp310-abi3"),
        ("py310-none", ".abi3", [], ">=3.8", "cp310-abi3"),
        ("py3-none", f".abi3-{GNU}", [], ">=3.9", "cp315-abi3"),
        ("py3-none", ".abi3t", [], ">=3.9", "cp315-abi3.abi3t"),
    ],
)
def test_the_floor_of_a_corrected_tag_follows_the_wheel_alone(tag, suffix, imports, requires, expected):
    metadata = f"Requires-Python: {requires}\n" if requires else ""
    corrected, findings = judged(tag, module(suffix, imports=imports), metadata=metadata)
    assert (corrected, summary(findings)) == (expected, ["interpreter-corrected"])


def test_a_compiled_module_with_a_symbol_newer_than_its_tag_is_refused_and_fails_the_check(lab):
    files = {"pkg/native.abi3.so": lab.referring_to("PyType_GetName")}
    wheel = lab.wheel(files, tag="cp39-abi3-manylinux_2_17_x86_64")
    lab.refuse_with("abi3-too-new", wheel, symbols=["PyType_GetName"], version="3.11", hint=["cp311"])
    assert lab.codes("check", wheel) == {"abi3-too-new"}
    assert lab.codes("check", lab.wheel(files, tag="cp311-abi3-manylinux_2_17_x86_64")) == set()


@pytest.mark.parametrize(
    ("suffix", "defines", "is_misnamed"),
    [
        (f".cpython-311-{GNU}", ["PyInit_other"], True),
        (".abi3", ["PyInit_other"], True),
        (".abi3", ["PyInit_other", "PyInit_m"], False),
        # setuptools gives a library for ctypes a module's suffix, and a plain .so may be anything.
        (".abi3", ["function"], False),
        ("", ["PyInit_other"], False),
    ],
)
def test_a_module_that_was_built_under_another_name_is_warned_of(suffix, defines, is_misnamed):
    _, findings = judged("cp311-cp311", module(suffix, defines=defines))
    assert [(one.code, one.severity) for one in findings] == [("missing-entry-point", "warning")] * is_misnamed
