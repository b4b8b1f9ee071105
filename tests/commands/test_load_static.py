"""`check --load` does not claim that a loader ran where it had nothing to do."""

import pytest

from support.lab import MODULE

TAG = "py3-none-manylinux_2_17_x86_64"


@pytest.mark.parametrize("linking", ["-static", "-static-pie"])
def test_a_wheel_of_static_programs_passes_without_a_loader(lab, linking):
    program = lab.compile("tool", "int main(void) { return 0; }", linking)
    report = lab.report("check", lab.wheel({"pkg-1.0.data/scripts/tool": program}, tag=TAG), "--load")
    assert (report["status"], report["loaded"]) == ("passed", False)
    assert lab.found("nothing-to-load", severity="note") and not lab.found("loaded-by")


def test_a_module_beside_a_static_program_is_loaded(lab):
    program = lab.compile("tool", "int main(void) { return 0; }", "-static")
    repaired = lab.repair(lab.wheel({"pkg-1.0.data/scripts/tool": program, MODULE: lab.extension("42")}))
    assert lab.report("check", repaired, "--load")["loaded"]
    assert lab.found("loaded-by") and not lab.found("nothing-to-load")
