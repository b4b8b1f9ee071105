"""Sharing needs no flag, and no installed provider, where the wheel says enough."""

import pytest

from wheelfix._stages.resolve.known_providers import required_cuda_runtime, toolkit_parts
from wheelfix._wheel.metadata import parse_fields
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.requirements import Markers

from support.lab import CP, MODULE, rpath, runpath, vendored

ANSWER = "int outer(void) { return 42; }"


def requiring(lab, module, *requirements, **options):
    return lab.wheel(module, metadata="".join(f"Requires-Dist: {line}\n" for line in requirements), **options)


@pytest.mark.parametrize(
    ("requirement", "folder", "name"),
    [
        ("host", "host/lib", "libcore.so.7"),
        ("Host_cu12==1.0", "host", "libcore.so.7"),
        ("big-host", "big/host/lib", "libcore.so.7"),
        ("host==1.0", "host.libs", "libcore-0a1b2c3d.so.7"),
    ],
)
def test_a_search_path_into_a_requirement_names_the_provider(lab, requirement, folder, name):
    library = lab.library(name, ANSWER)
    module = lab.extension("outer()", library, runpath(f"/gone/site-packages/{folder}", f"$ORIGIN/../{folder}"))
    repaired = lab.repair(requiring(lab, module, requirement), "--json")
    assert lab.found("library-shared", library=name) and not lab.found(severity="warning")
    assert lab.answer(repaired, lab.wheel({f"{folder}/{name}": library}, name="host")) == "42"


@pytest.mark.parametrize(
    ("requirement", "entries"),
    [
        pytest.param("other", ["$ORIGIN/../host/lib"], id="not required"),
        pytest.param("pkg-utils", ["$ORIGIN/lib"], id="the wheel's own folder"),
        pytest.param("torch", ["$ORIGIN/../torch/lib"], id="known not to have it"),
        pytest.param("pytest", ["$ORIGIN/../pytest"], id="installed without it"),
        pytest.param("host", ["$ORIGIN/../host/lib", "/gone/build/lib"], id="a lost folder may have had it"),
    ],
)
def test_a_search_path_that_proves_nothing_excuses_no_missing_library(lab, requirement, entries):
    module = lab.extension("outer()", lab.library("libcore.so.7", ANSWER), rpath(*entries))
    lab.refuse_with("missing-library", requiring(lab, module, requirement), library="libcore.so.7")


def test_the_build_machines_other_libraries_are_vendored_and_several_missing_ones_are_in_doubt(lab):
    here, one, two = lab.library("lib/libhere.so", ANSWER), lab.library("libone.so"), lab.library("libtwo.so")
    wheel = requiring(lab, lab.extension("outer()", here, one, two, rpath("$ORIGIN/../host/lib", here.parent)), "host")
    assert vendored(lab.repair(wheel, "--json")) == ["libhere.so"]
    lab.assert_found("unproven-library", severity="warning", naming=["libtwo.so"], hint=["host:host/lib"])
    assert lab.codes("show", wheel, "--provided-by", "host:host/lib", severity="warning") == set()


def parsed(line):
    metadata, name = parse_fields(f"Requires-Dist: {line}"), WheelName("pkg", "1", None, ("py3",), ("none",), ("any",))
    return Markers(name, metadata, "x86_64").requirements(metadata)[0]


@pytest.mark.parametrize(
    ("line", "parts", "runtime"),
    [
        ("cuda-toolkit[cudart]", ["nvidia-cuda-runtime"], 13),
        ("cuda_toolkit[cudart]>=12", ["nvidia-cuda-runtime"], 13),
        ("cuda-toolkit[CUDART]==12.*", ["nvidia-cuda-runtime-cu12"], 12),
        ("cuda-toolkit[cudart]==12.9.2.0", ["nvidia-cuda-runtime-cu12"], 12),
        ("cuda-toolkit[cudart]>=12.4.1,<12.4.5", ["nvidia-cuda-runtime-cu12"], 12),
        ("cuda-toolkit[cudart]>=14", [], 14),
        ("cuda-toolkit[cusparse]<13", ["nvidia-cusparse-cu12", "nvidia-nvjitlink-cu12"], None),
        ("cuda-toolkit", [], None),
        ("nvidia-cuda-runtime-cu11", [], 11),
        ("nvidia-cuda-runtime>=12,<13", [], 12),
    ],
)
def test_what_a_requirement_installs_of_cuda(line, parts, runtime):
    assert (toolkit_parts(parsed(line)), required_cuda_runtime(parsed(line), 13)) == (parts, runtime)


@pytest.mark.parametrize(
    ("requirement", "major", "folder"),
    [("cuda-toolkit[cudart]", 13, "nvidia/cu13/lib"), ("cuda-toolkit[all]==12.*", 12, "nvidia/cuda_runtime/lib")],
)
def test_the_toolkit_provides_the_runtime(lab, requirement, major, folder):
    library = lab.library(f"cuda/libcudart.so.{major}", ANSWER)
    repaired = lab.repair(requiring(lab, lab.extension("outer()", library, runpath(library.parent)), requirement))
    assert vendored(repaired) == []
    assert lab.answer(repaired, lab.wheel({f"{folder}/{library.name}": library}, name="runtime")) == "42"


def test_requiring_one_cuda_and_linking_another_is_refused(lab):
    new, old = (lab.library(f"cuda/libcudart.so.{major}", ANSWER) for major in (13, 12))
    module = lab.extension("outer()", new, runpath(new.parent))
    for line in ("nvidia-cuda-runtime<13", "cuda-toolkit[cudart]==12.*", "nvidia-cuda-runtime-cu12"):
        wheel = requiring(lab, module, line)
        lab.refuse_with("missing-version", wheel, library=new.name, naming=[line, "CUDA 13", "CUDA 12"])
    assert vendored(lab.repair(wheel, "--vendor", new.name)) == [new.name]
    both = {MODULE: module, "pkg/libold.so": lab.library("libold.so", "", old)}
    assert vendored(lab.repair(requiring(lab, both, "nvidia-cuda-runtime-cu12"))) == [new.name]


@pytest.mark.parametrize(
    ("requirement", "version", "options", "shared"),
    [
        ("torch==2.13.0", "GOMP_4.5", [], True),
        ("torch", "GOMP_4.5", [], True),
        ("torch==2.4.1", "GOMP_4.5", [], False),
        ("torch==2.13.0; extra == 'ml'", "GOMP_4.5", [], False),
        ("torch==2.13.0", "GOMP_5.1", [], False),
        ("torch==2.13.0", "GOMP_4.5", ["--keep-name", "libgomp*"], False),
    ],
)
def test_torchs_openmp_is_shared_where_it_is_sure_to_serve(lab, requirement, version, options, shared):
    (lab.folder / "map").write_text(f"{version} {{ outer; }};")
    library = lab.library("lib/libgomp.so.1", ANSWER, f"-Wl,--version-script={lab.folder}/map")
    wheel = requiring(lab, lab.extension("outer()", library, runpath(library.parent)), requirement)
    repaired = lab.repair(wheel, "--json", *options)
    assert vendored(repaired) == ([] if shared else [library.name])
    assert bool(lab.found("provider-unpinned")) == (requirement == "torch")
    torch = lab.wheel({"torch/lib/libgomp.so.1": library}, name="torch", tag=f"{CP}-{CP}-linux_x86_64")
    assert lab.answer(repaired, *[torch] * shared) == "42"


@pytest.mark.parametrize(("tag", "copies"), [("cp39-cp39", ["libgomp.so.1"]), ("cp39-abi3", [])])
def test_openmp_is_vendored_for_a_python_that_gets_only_old_releases_of_torch(lab, tag, copies):
    library = lab.library("lib/libgomp.so.1", ANSWER)
    files = {"pkg/native.so": lab.extension("outer()", library, runpath(library.parent))}
    assert vendored(lab.repair(requiring(lab, files, "torch", tag=f"{tag}-linux_x86_64"))) == copies
