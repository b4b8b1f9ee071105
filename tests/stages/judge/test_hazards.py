"""Libraries that can be copied but then misbehave, such as OpenMP and MPI."""

import pytest

from support.lab import MODULE, runpath, vendored
from support.packages import findings


def wheel_with(lab, *libraries):
    return lab.wheel(lab.extension("1", *libraries, runpath(lab.build)))


def test_a_vendored_openmp_runtime_is_a_second_one_and_each_way_out_works(lab):
    wheel = wheel_with(lab, "-lgomp")
    for command in ("repair", "show"):
        assert lab.codes(command, wheel, severity="warning") == {"second-openmp"}
    for option in ("--keep-name", "--exclude"):
        assert lab.codes("show", wheel, option, "libgomp.so.1", severity="warning") == set()


def test_two_openmp_runtimes_are_named_even_if_neither_is_copied(lab):
    wheel = wheel_with(lab, "-lgomp", lab.library("libiomp5-0123abcd.so"))
    (found,) = findings(lab.report("show", wheel, "--exclude", "lib*omp*"), "second-openmp")
    assert found["severity"] == "warning"
    lab.assert_found("second-openmp", naming=["libgomp.so.1", "libiomp5-0123abcd.so"])


def test_mpi_and_its_fabric_get_one_warning_whose_remedy_works(lab):
    mpi = lab.library("libmpi.so.40", "", lab.library("libfabric.so.1"), runpath("$ORIGIN"))
    wheel = wheel_with(lab, mpi, lab.library("libmpir.so.23"))
    (found,) = findings(lab.report("repair", wheel), "cluster-library")
    lab.assert_found("cluster-library", severity="warning", library=mpi.name, naming=[mpi.name, "libfabric.so.1"])
    assert "libmpir" not in found["message"]
    assert found["remedy"].endswith("with --exclude libmpi.so.40")
    assert "cluster-library" not in lab.codes("repair", wheel, "--exclude", "libmpi.so.40")


@pytest.mark.parametrize(("name", "beneath"), [("libmpi.so.40", ["libopen-pal.so.40"]), ("libjvm.so", [])])
def test_a_library_whose_copy_cannot_work_is_refused_and_both_ways_on_work(lab, name, beneath):
    wheel = wheel_with(lab, lab.library(name, "", *map(lab.library, beneath), runpath("$ORIGIN")))
    hint = [f"--exclude {name} (", f"--keep-rpath {lab.build})", f"--vendor {name}"]
    lab.refuse_with("cannot-vendor", wheel, library=name, hint=hint)
    excluded = lab.repair(wheel, "--exclude", name, "--keep-rpath", lab.build)
    lab.install(excluded)
    assert vendored(excluded) == [] and lab.python() == "1"
    repaired = lab.keep(lab.repair(wheel, "--vendor", name, "--fail-on", "unmatched-pattern"))
    assert vendored(repaired) == [name, *beneath] and lab.answer(repaired) == "1"
    assert vendored(lab.repair(repaired)) == [name, *beneath]


def test_show_has_the_same_to_say_of_licences_as_a_repair(lab):
    wheel = lab.wheel(lab.chain())
    assert lab.codes("show", wheel) == lab.codes("repair", wheel, "--dry-run") == {"no-licence"}


def test_a_wheel_past_pypis_limit_gets_a_warning(lab):
    wheel = lab.wheel({MODULE: lab.extension("1"), "pkg/blob": bytes(101 << 20)})
    assert "over-pypi-limit" not in lab.codes("repair", wheel)
    assert "over-pypi-limit" in lab.codes("repair", wheel, "-z", "0")
