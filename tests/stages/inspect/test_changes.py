"""What ships is what was judged and hashed: a file that changes during a repair fails it."""

import mmap
import os
import shlex
import threading

import pytest

from support.lab import need, runpath

#: Each runs when the repair first calls patchelf, which is after the library was parsed and hashed.
CHANGES = {
    "rebuilt": "cp {new} {old}",
    "replaced": "mv {new} {old}",
    "same size and date": "touch -r {old} {new}; cp -p {new} {old}",
    "cut short": "truncate -s 5000 {old}",
    "removed": "rm {old}",
}


def repair_inputs(lab, action):
    """Return a wheel, its library, and the options of a repair during which the action happens."""
    old = lab.library("lib/libouter.so.1", "int outer(void) { return 42; }")
    new = lab.library("new/libouter.so.1", "int outer(void) { return 43; }")
    wheel, tool = lab.wheel(lab.extension("outer()", old, runpath(old.parent))), lab.folder / "patchelf"
    action = action.format(old=shlex.quote(str(old)), new=shlex.quote(str(new)), wheel=shlex.quote(str(wheel)))
    tool.write_text(f'#!/bin/sh\nif [ "$1" = --version ]; then {action}; fi\nexec {need("patchelf")} "$@"\n')
    tool.chmod(0o755)
    return wheel, old, ["-j1", "--patchelf", tool]


@pytest.mark.parametrize("change", CHANGES)
def test_a_library_that_changes_fails_the_repair(lab, change):
    wheel, library, options = repair_inputs(lab, CHANGES[change])
    lab.refuse_with("file-changed", wheel, *options, file=library, library="libouter.so.1")


def test_a_change_is_noticed_in_a_library_that_is_retargeted(lab):
    wheel, library, options = repair_inputs(lab, CHANGES["rebuilt"])
    lab.library("lib/libouter.so.1", "int dlclose(void *); int outer(void) { return dlclose(0); }")
    lab.refuse_with("file-changed", wheel, *options, "--retarget", file=library)


def test_a_file_of_data_that_changes_fails_the_repair(lab):
    wheel, library, options = repair_inputs(lab, "echo more >> {old}.dat")
    (table := library.with_name(f"{library.name}.dat")).write_text("a table")
    lab.refuse_with("file-changed", wheel, *options, "--include-data", table, file=table)


@pytest.mark.parametrize("changed", ["library", "data"])
def test_a_change_that_leaves_no_trace_in_the_timestamps_does_not_ship(lab, changed):
    """Only the first write to a page of a shared mapping moves a file's timestamps."""
    library = lab.library("lib/libouter.so.1", 'char text[] = "before"; int outer(void) { return text[0]; }')
    (table := library.with_name("table.dat")).write_text("before")
    module = lab.extension(
        "outer() + padding[0]", library, runpath(library.parent), prelude="char padding[99999] = {1};"
    )
    wheel, path = lab.wheel(module), library if changed == "library" else table
    os.mkfifo(called := lab.folder / "called")
    os.mkfifo(resume := lab.folder / "resume")
    # The module is the largest file, so it is patched first: after the hashing, and before the others are packed.
    tool, pause = lab.folder / "patchelf", f"echo > {called} && cat {resume}"
    tool.write_text(f'#!/bin/sh\n[ "$1" = --version ] && {pause}\nexec {need("patchelf")} "$@"\n')
    tool.chmod(0o755)
    with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        at = mapped.find(b"before")
        mapped[at] = mapped[at]

        def change():
            called.read_text()
            mapped[at] = ord("B")
            resume.write_text("")

        threading.Thread(target=change, daemon=True).start()
        lab.refuse_with("file-changed", wheel, "-j1", "--patchelf", tool, "--include-data", table, file=path)


def test_a_new_hard_link_or_mode_is_no_change(lab):
    wheel, _, options = repair_inputs(lab, "ln {old} {old}.link; chmod 700 {old}")
    assert lab.answer(lab.repair(wheel, *options)) == "42"


def test_an_input_that_changes_fails_the_repair(lab):
    wheel, _, options = repair_inputs(lab, "echo more >> {wheel}")
    assert lab.run("repair", "--json", wheel, "-w", lab.out, *options).returncode == 1
    lab.assert_found("file-changed", file=wheel)
    assert list(lab.out.iterdir()) == []
