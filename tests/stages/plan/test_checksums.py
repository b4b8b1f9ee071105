"""A library that verifies its own checksum draws a warning where the repair breaks that."""

import pytest

from support.lab import MODULE, runpath

ANSWER = "int outer(void) { return 42; }"


@pytest.mark.parametrize(
    ("name", "checksum"), [("libouter.so.1", ".libouter.so.1.hmac"), ("libouter.so", "libouter.chk")]
)
def test_a_vendored_library_loses_its_checksum(lab, name, checksum):
    library = lab.library(f"lib/{name}", ANSWER)
    wheel = lab.wheel(lab.extension("outer()", library, runpath(library.parent)))
    assert "fips-checksum" not in lab.codes("show", wheel)
    (library.parent / checksum).write_text("0123")
    lab.report("show", wheel)
    lab.assert_found("fips-checksum", severity="warning", file=name, naming=[checksum])


@pytest.mark.parametrize(("flags", "is_patched"), [([runpath("/build")], True), ([], False)])
def test_the_wheels_own_library_keeps_its_checksum_unless_it_is_patched(lab, flags, is_patched):
    library = lab.library("libouter.so.1", ANSWER, *flags)
    module = lab.extension("outer()", library, runpath("$ORIGIN"))
    wheel = lab.wheel({MODULE: module, "pkg/libouter.so.1": library, "pkg/.libouter.so.1.hmac": "0123"})
    assert ("fips-checksum" in lab.codes("show", wheel)) == is_patched
