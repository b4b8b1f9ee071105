"""Which vendored libraries draw a warning, on hand-built records."""

import pytest

from wheelfix._stages.judge.hazards import judge_hazards, refuse_unworkable_copies

from support.graphs import NATIVE, graph_of, host, left_out, own, shared, summary

GOMP, OMP = host("libgomp.so.1"), host("libomp.so")


def hazards(*nodes, keep_name=()):
    return list(judge_hazards(graph_of(*nodes), keep_name))


@pytest.mark.parametrize(
    ("links", "keep_name", "library"),
    [
        ([GOMP], [], "libgomp.so.1"),
        ([host("libblas.so.3", GOMP)], [], "libgomp.so.1"),
        ([host("libgomp-0123abcd.so.1")], [], "libgomp-0123abcd.so.1"),
        ([GOMP], ["libgomp*"], None),
        ([left_out("libgomp.so.1")], [], None),
        ([shared("libgomp.so.1", "torch/lib")], [], None),
        ([own("pkg/libgomp.so.1")], [], None),
        ([host("libgomplete.so")], [], None),
        pytest.param([GOMP, OMP], ["*"], "libgomp.so.1", id="two, although they keep their names"),
        pytest.param([left_out("libiomp5.so"), GOMP], [], "libgomp.so.1", id="two, of which the copy is named"),
        pytest.param([OMP, OMP.edge("libgomp.so.1")], ["*"], None, id="one file under two names"),
    ],
)
def test_a_second_openmp_runtime(links, keep_name, library):
    found = hazards(own(NATIVE, *links), keep_name=keep_name)
    assert summary(found, "severity", "library") == ([("second-openmp", "warning", library)] if library else [])


FABRIC = host("libfabric.so.1")
MPI = host("libmpi.so.40", FABRIC)


@pytest.mark.parametrize(
    ("links", "to_exclude"),
    [
        ([MPI], ["libmpi.so.40"]),
        ([host("libhdf.so", MPI)], ["libmpi.so.40"]),
        ([MPI, FABRIC], ["libmpi.so.40", "libfabric.so.1"]),
        ([host("libmpi_cxx.so.40", MPI)], ["libmpi_cxx.so.40"]),
        ([host("libmpir.so.23")], []),
        ([left_out("libmpi.so.40")], []),
        ([own("pkg/libmpi.so.40")], []),
    ],
)
def test_cluster_libraries_get_one_warning_that_excludes_only_those_at_the_top(links, to_exclude):
    found = hazards(own(NATIVE, *links))
    assert summary(found, "library") == [("cluster-library", library) for library in to_exclude[:1]]
    assert [word.strip() for finding in found for word in finding.remedy.split("--exclude")[1:]] == to_exclude


OPEN_MPI = host("libmpi.so.40", host("libopen-pal.so.40"), FABRIC)


@pytest.mark.parametrize(
    ("links", "vendor", "refused"),
    [
        ([host("libhdf.so", OPEN_MPI)], [], ["libmpi.so.40"]),
        ([OPEN_MPI, host("libjawt.so", host("libjvm.so"))], [], ["libmpi.so.40", "libjawt.so"]),
        ([OPEN_MPI], ["libopen-pal*"], []),
        ([OPEN_MPI], ["libfabric*"], ["libmpi.so.40"]),
        pytest.param([MPI], [], [], id="another MPI"),
        pytest.param([own("pkg/jre/lib/server/libjvm.so")], [], [], id="a whole runtime in the wheel"),
    ],
)
def test_which_copies_cannot_work(links, vendor, refused):
    found = refuse_unworkable_copies(graph_of(own(NATIVE, *links)), vendor)
    assert summary(found, "library") == [("cannot-vendor", name) for name in refused]
