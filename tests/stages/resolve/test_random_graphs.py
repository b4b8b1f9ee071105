"""Random library graphs, opened by the real loader before and after a repair: the same answer, or a refusal.

Each graph has namesakes, cycles, symlinks, RPATHs and RUNPATHs, underlinked files and copies inside the wheel.
On glibc, the answers must also hold where namesakes of the vendored libraries were loaded first, with RTLD_GLOBAL.
WHEELFIX_GRAPHS=2000 runs more of them, and `pytest -s` prints what became of them.
"""

import os
import random
import shutil
import struct
import subprocess
import zipfile
from collections import Counter
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

import wheelfix

from support.lab import SUFFIX, contents, need, sh

GRAPHS = int(os.environ.get("WHEELFIX_GRAPHS", "120"))
#: Each library's file name, by the function that it defines. The last is a private one with a system library's name.
NAMES = {"p": "libp.so.1", "q": "libq.so.1", "r": "libr.so", "s": "libs.so.2", "z": "libz.so.1"}
#: Rare graphs, in which a file's second copy would find other libraries than its first.
HARD_SEEDS = (412, 415, 841, 1948)
HOST_FOLDERS, WHEEL_FOLDERS = ("a", "b", "c"), ("pkg", "pkg/lib", "pkg/tests")
MARK = 0x1122334455667788
OPENER = """#include <dlfcn.h>
#include <stdio.h>
int main(int count, char **paths) {
    for (int n = 1; n < count; n++) {
        int is_namesake = paths[n][0] == '+';
        void *module = dlopen(paths[n] + is_namesake, RTLD_NOW | (is_namesake ? RTLD_GLOBAL : 0));
        if (!module) return 1;
        if (!is_namesake) printf("%lu ", ((unsigned long (*)(int))dlsym(module, "run"))(4));
    }
}"""


class Build(NamedTuple):
    """A library's code. Its function mixes its number, a count of its calls and the results of those that it calls."""

    defines: str
    calls: tuple[str, ...]
    needed: tuple[str, ...]
    number: int
    has_soname: bool = True


class Machine:
    """Makes the files of one graph after another, for one C library."""

    def __init__(self, lab, cc):
        self.lab, self.site = lab, lab.folder / "site"
        self.suffix = SUFFIX.replace("gnu", "musl") if cc == "musl-gcc" else SUFFIX
        self.opener = shutil.copy(lab.compile("opener", OPENER, cc=cc), lab.folder)
        self.template = cache(self._compile)
        self.namesakes = {name: self._namesake(name) for name in NAMES} if cc == "gcc" else {}

    def _namesake(self, name):
        source = f"int puts(char *); void *uses_libc = puts; unsigned long {name}(int depth) {{ return 0; }}"
        return shutil.copy(self.lab.library(f"libtheir{name}.so", source), self.lab.folder)

    def _compile(self, defines, calls):
        declared = "".join(f"unsigned long {name}(int);" for name in calls)
        mixed = "".join(f"sum = sum * 31 + {name}(depth - 1);" for name in calls)
        entry = "void PyInit_native(void) {}" if defines == "run" else ""
        source = f"""{declared} {entry} static volatile unsigned long number = {MARK}, count;
            unsigned long {defines}(int depth) {{
                unsigned long sum = number + 1000 * ++count; if (depth) {{ {mixed} }} return sum; }}"""
        return self.lab.compile("template.so", source, "-shared", "-nostdlib").read_bytes()

    def write(self, path, build, entries, old_style):
        path.parent.mkdir(parents=True, exist_ok=True)
        code = self.template(build.defines, build.calls)
        path.write_bytes(code.replace(struct.pack("<Q", MARK), struct.pack("<Q", build.number)))
        arguments = [word for name in reversed(build.needed) for word in ("--add-needed", NAMES[name])]
        arguments += ["--set-soname", path.name] if build.has_soname else []
        arguments += ["--set-rpath", ":".join(entries), *["--force-rpath"] * old_style] if entries else []
        if arguments:
            sh(need("patchelf"), *arguments, path)

    def answers(self, modules, library_path="", namesakes=()):
        """What each module gives in a process of its own, then all in one process. None where the loader fails."""
        runs = [*([module] for module in modules), modules]
        env = {"LD_LIBRARY_PATH": library_path} if library_path else {}
        first = [f"+{self.namesakes[name]}" for name in namesakes]
        done = (
            subprocess.run([self.opener, *first, *(self.site / module for module in run)], capture_output=True, env=env)
            for run in runs
        )
        return [None if one.returncode else one.stdout for one in done]


def make_graph(machine, chance):
    """Write a random build machine and installed wheel. Return the wheel's modules, and LD_LIBRARY_PATH."""
    build, numbers = machine.lab.build, iter(range(1, 1000))
    names = list(NAMES) if chance.random() < 0.1 else list(NAMES)[:-1]

    def new_build(defines, least=0):
        others = [name for name in names if name != defines]
        needed = chance.sample(others, chance.randint(least, 2))
        calls = {*needed, *([chance.choice(others)] if chance.random() < 0.1 else [])}
        has_soname = defines != "run" and chance.random() < 0.9
        return Build(defines, tuple(sorted(calls)), tuple(needed), next(numbers), has_soname)

    def search_path(relative):
        choices = [*(str(build / folder) for folder in HOST_FOLDERS), *relative]
        return chance.sample(choices, chance.choice([0, 1, 2, 2, 3, 3])), chance.random() < 0.6

    builds = {name: [new_build(name), new_build(name)] for name in names}

    def pick(name):
        if chance.random() < 0.05:
            return Build("unrelated", (), (), next(numbers))
        return builds[name][chance.random() < 0.3]

    for name in names:
        holders = [folder for folder in HOST_FOLDERS if chance.random() < 0.75]
        for folder in holders:
            path = build / folder / NAMES[name]
            if folder != holders[0] and chance.random() < 0.15:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.symlink_to(build / holders[0] / NAMES[name])
            else:
                machine.write(path, pick(name), *search_path(["$ORIGIN", "$ORIGIN/../b"]))
        for folder in WHEEL_FOLDERS:
            if chance.random() < 0.12:
                path = machine.site / folder / NAMES[name]
                machine.write(path, pick(name), *search_path(["$ORIGIN", "$ORIGIN/../lib"]))
    modules = [f"{folder}/native{machine.suffix}" for folder in ("pkg", "pkg/sub")[: chance.randint(1, 2)]]
    for module in modules:
        relative = ["$ORIGIN", "$ORIGIN/lib", "$ORIGIN/..", "$ORIGIN/../lib"]
        machine.write(machine.site / module, new_build("run", least=1), *search_path(relative))
    return modules, str(build / chance.choice(HOST_FOLDERS)) if chance.random() < 0.4 else ""


def private_names(machine, wheel, result):
    """The vendored libraries' functions, except those that the wheel's own files define or that a note calls public."""
    public = {Path(name).name for name in contents(wheel)}
    notes = (finding for finding in result.findings if finding.code == "public-symbols")
    public |= {line.partition(":")[0] for finding in notes for line in finding.details}
    vendored = {library.name for library in result.vendored}
    return [name for name in machine.namesakes if NAMES[name] in vendored - public]


def outcome(machine, seed, monkeypatch):
    lab = machine.lab
    for folder in (lab.build, lab.out, machine.site):
        shutil.rmtree(folder, ignore_errors=True)
    modules, library_path = make_graph(machine, random.Random(seed))
    before = machine.answers(modules, library_path)
    if not any(before):
        return "never worked"
    wheel = lab.wheel({str(path.relative_to(machine.site)): path for path in machine.site.rglob("*.so*")})
    monkeypatch.setenv("LD_LIBRARY_PATH", library_path)
    try:
        result = wheelfix.repair(wheel, lab.out, jobs=1)
    except wheelfix.RefusedError as refusal:
        return f"refused: {refusal.findings[0].code}" + ("" if all(before) else ", and worked only in part")
    shutil.rmtree(lab.build)
    shutil.rmtree(machine.site)
    with zipfile.ZipFile(result.output) as archive:
        archive.extractall(machine.site)
    after = machine.answers(modules)
    changed = [n for n, (old, new) in enumerate(zip(before, after, strict=True)) if old and old != new]
    codes = {finding.code for finding in result.findings}
    private = private_names(machine, wheel, result)
    if private and any(
        alone and alone != beside for alone, beside in zip(after, machine.answers(modules, "", private), strict=True)
    ):
        return "WRONG"
    if not changed:
        return "the same answers" + (", also beside namesakes" if private else "")
    # These two changes are meant, and each has its warning.
    if changed == [len(modules)] and "split-library" in codes and after[-1]:
        return "each module has its own build"
    if library_path and "namesake" in codes:
        return "LD_LIBRARY_PATH no longer hides the wheel's copy"
    return "WRONG"


@pytest.mark.parametrize("cc", ["gcc", "musl-gcc"])
def test_a_repair_keeps_the_answer_or_refuses(lab, monkeypatch, cc):
    machine = Machine(lab, cc)
    outcomes = {seed: outcome(machine, seed, monkeypatch) for seed in (*range(GRAPHS), *HARD_SEEDS)}
    counts = Counter(outcomes.values())
    for what, number in counts.most_common():
        seeds = [seed for seed in outcomes if outcomes[seed] == what]
        print(f"{cc}: {number:5} {what}, such as seeds {seeds[:5]}")
    assert [seed for seed, what in outcomes.items() if what == "WRONG"] == []
    # Refusing everything would pass too. About half of the graphs work at all, and half of those are repaired.
    beside = counts["the same answers, also beside namesakes"]
    assert counts["the same answers"] + beside > 0.2 * GRAPHS
    assert beside > 0.1 * GRAPHS or not machine.namesakes
