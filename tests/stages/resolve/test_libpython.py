"""A link to libpython is removed, and the report says so."""

from support.lab import MODULE, dynamic, runpath, vendored

LIBPYTHON = "libpython3.11.so.1.0"


def test_the_note_names_the_unlinked_file_and_goes_once_the_link_has(lab):
    python = lab.library(f"lib/{LIBPYTHON}")
    repaired = lab.repair(lab.wheel(lab.extension("42", python, runpath(python.parent))), "--json")
    lab.assert_found("libpython-unlinked", severity="note", file=MODULE, library=LIBPYTHON)
    assert vendored(repaired) == [] and lab.answer(repaired) == "42"
    assert LIBPYTHON not in dynamic(lab.platlib / MODULE, "NEEDED")
    assert "libpython-unlinked" not in lab.codes("show", repaired)


def test_an_excluded_libpython_stays_linked(lab):
    wheel = lab.wheel(lab.extension("42", lab.library(f"lib/{LIBPYTHON}")))
    lab.install(lab.repair(wheel, "--exclude", "libpython*", "--json"))
    assert not lab.found("libpython-unlinked")
    assert LIBPYTHON in dynamic(lab.platlib / MODULE, "NEEDED")
