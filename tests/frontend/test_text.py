"""How findings read: a long refusal fits a screen, and -v loses nothing."""

import os

import pytest

from wheelfix._frontend.cli.text import Style, demangle
from wheelfix._model.findings import error, warning

from support.lab import need

APPEND = "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9_M_appendEPKcm"


def rendered(findings, verbose=False):
    return [line.lead + line.text for line in Style(verbose, os.environ).findings(findings)]


def test_a_long_refusal_fits_a_screen_with_each_hint_once_under_its_errors():
    need("c++filt")
    evidence = {"symbols": (APPEND,), "details": (f"{APPEND} (GLIBCXX_3.4.21)",), "chain": ("module", "library")}
    findings = [
        error("cannot-retarget", f"lib{n}.so is stuck", file=f"lib{n}.so", remedy=f"way {n % 2}", **evidence)
        for n in range(40)
    ]
    lines = rendered(findings)
    assert len(lines) <= 12 and "_ZN" not in "".join(lines)
    assert [line for line in lines if line.startswith(("hint", "error"))] == [
        "error: lib0.so is stuck: std::basic_string::_M_append",
        "hint: way 0",
        "error: lib1.so is stuck: std::basic_string::_M_append",
        "hint: way 1",
    ]
    everything = "\n".join(rendered(findings, verbose=True))
    assert all(finding.file in everything for finding in findings) and everything.count("GLIBCXX_3.4.21") == 40


def test_the_reason_why_a_symbol_is_stuck_stays():
    finding = error("cannot-retarget", "stuck", symbols=("a", "b"), details=("a (V_1)", "b (V_2): it has state"))
    assert rendered([finding]) == ["error: stuck: a, b", "  b (V_2): it has state"]


def test_every_missing_library_is_named():
    findings = [error("missing-library", f"lib{n}.so is missing", details=("tried /lib",) * 5) for n in range(12)]
    lines = rendered(findings)
    assert len(lines) <= 20 and all(f"error: {finding.message}" in lines for finding in findings)


def test_evidence_stays_under_its_own_error():
    findings = [
        error("false-tag", "one", remedy="repair"),
        error("too-new-version", "proof"),
        error("build-path", "other", remedy="repair"),
    ]
    assert rendered(findings) == ["error: one", "  proof", "error: other", "hint: repair"]


def test_a_warning_shows_the_code_that_acknowledges_it():
    assert rendered([warning("linux-tag", "no promise")]) == ["warning: no promise [linux-tag]"]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("_ZStlsISt11char_traitsIcEERSt13basic_ostreamIcT_ES5_PKc", "std::operator<<"),
        ("_ZNKSt6vectorIiSaIiEEltERKS1_ (V)", "std::vector::operator< (V)"),
        ("pkg/_Z3foov.so", "pkg/_Z3foov.so"),
    ],
)
def test_short_names(text, plain):
    need("c++filt")
    assert demangle([text], os.environ, in_full=False) == [plain]
