import pytest


@pytest.mark.parametrize("glibc", ["2.17", "2.28"])
def test_a_repaired_wheel_works_in_a_bare_old_root(lab, old_root, glibc):
    lab.deploy(lab.repair(lab.wheel(lab.chain())))
    assert lab.answer_in(old_root(glibc)) == "42"
    assert lab.answer_in(old_root(glibc), "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))") == f"glibc {glibc}"
