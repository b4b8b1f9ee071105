"""Drivers belong to the user's machine."""

import pytest

from wheelfix._platforms.libraries import driver_reason

from support.lab import MODULE, runpath, vendored
from support.packages import sbom


def test_the_runtime_ships_and_the_users_driver_is_the_one_that_runs(lab):
    stub = lab.library("stubs/libcuda.so.1", "int driver(void) { return 34; }")
    runtime = lab.library("lib/libcudart.so.13", "int driver(void); int outer(void) { return driver(); }", stub)
    wheel = lab.wheel(lab.extension("outer()", runtime, runpath(runtime.parent)))
    without_stub = lab.repair(wheel).read_bytes()
    repaired = lab.repair(wheel, "--lib-dir", stub.parent)
    assert vendored(repaired) == ["libcudart.so.13"] and repaired.read_bytes() == without_stub
    assert {"name": "wheelfix:left-out:driver", "value": "libcuda.so.1"} in sbom(repaired)["metadata"]["properties"]
    checked = lab.report("check", repaired)
    assert checked["status"] == "passed"
    lab.assert_found("driver-left-out", severity="note", library=stub.name, naming=["kernel module"])
    lab.deploy(repaired)
    driver = lab.library("user/libcuda.so.1", "int driver(void) { return 0; }")
    assert lab.python(env={"LD_LIBRARY_PATH": driver.parent}) == "0"


def test_a_wildcard_passes_over_a_driver_and_naming_one_is_wrong_usage(lab):
    stub = lab.library("libnvidia-ml.so.1")
    wheel = lab.wheel(lab.extension("1", stub, runpath(lab.build)))
    assert vendored(lab.repair(wheel, "--vendor", "libn*", "--include", "lib*-ml.so.1", "--json")) == []
    lab.assert_found("unmatched-pattern", naming=["--vendor libn*", "does nothing"])
    lab.misuse("repair", wheel, "--vendor", stub.name, naming=[stub.name, "kernel module"])


@pytest.mark.parametrize("name", ["libcuda.so", "libnvcuvid.so.1", "libhsa-runtime64.so.1", "iHD_drv_video.so"])
def test_drivers_have_a_reason(name):
    assert driver_reason(name)


@pytest.mark.parametrize(
    "name", ["libcudart.so.12", "libcublas.so.12", "libcudnn.so.9", "libnvrtc.so.12", "libvdpau.so.1"]
)
def test_runtimes_are_ordinary_libraries(name):
    assert driver_reason(name) is None


def test_a_driver_that_another_tool_copied_is_pointed_out(lab):
    stub = lab.library("libcuda-0123abcd.so.1")
    wheel = lab.wheel({MODULE: lab.extension("1", stub, runpath("$ORIGIN/../pkg.libs")), f"pkg.libs/{stub.name}": stub})
    assert "driver-in-wheel" in lab.codes("check", wheel, severity="warning")
