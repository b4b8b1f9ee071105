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


SELF_CHECK = "int FIPS_mode, FIPS_selftest_failed;"


@pytest.mark.parametrize(
    ("name", "source", "is_named"),
    [
        ("libcrypto-bdaed0ea.so.1.1.1k", SELF_CHECK, True),
        pytest.param("libcrypto.so.1.1", SELF_CHECK, False, id="not edited"),
        pytest.param("libcrypto-bdaed0ea.so.1.1", "int FIPS_mode;", False, id="upstream's"),
        pytest.param(
            "libcrypto-bdaed0ea.so.1.0.0", f"{SELF_CHECK} int FIPS_incore_fingerprint;", False, id="in memory"
        ),
    ],
)
def test_check_recognises_an_edited_libcrypto_that_checks_its_own_file(lab, name, source, is_named):
    wheel = lab.wheel({f"pkg.libs/{name}": lab.library(name, source)})
    lab.report("check", wheel)
    assert len(lab.found("fips-checksum", severity="warning", file=f"pkg.libs/{name}")) == is_named


def test_such_a_libcrypto_is_named_once_when_it_is_vendored_without_a_checksum_file(lab):
    library = lab.library("lib/libcrypto.so.1.1", SELF_CHECK)
    lab.report("show", lab.wheel(lab.extension("1", library, runpath(library.parent))))
    assert [found["file"] for found in lab.found("fips-checksum")] == [library.name]
