"""Compile the shim: one small library with those functions under c/ that a wheel needs."""

import os
import re
from collections.abc import Collection

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._platforms.libc import GLIBC, MUSL, libc_of
from wheelfix._retarget.lower import SHIM, lower
from wheelfix._retarget.obstacles import blocked, chosen_rules
from wheelfix._retarget.rules import SHIM_PREFIX, Rule, shim_rows
from wheelfix._stages.rewrite.compiler import (
    PORTABLE_FLAGS,
    CompileError,
    Compiler,
    generated_library,
    with_edit_applied,
)
from wheelfix._stages.rewrite.pending import PendingFile

_SOURCES = os.path.join(os.path.dirname(__file__), "c")
#: --gc-sections keeps only what the version script exports.
_FLAGS = [*PORTABLE_FLAGS, "-fno-strict-aliasing", "-fexceptions", "-Wl,-Bsymbolic", "-Wl,-z,defs"]
#: The treatments that add a library to the wheel. The shim's own imports cannot use them.
_ADDS_A_LIBRARY = ("shim", "nonshared", "borrow")
#: The vector function ABI's mangling: the instruction set, the lanes, the arguments and the scalar function.
_VECTOR_NAME = re.compile(r"_ZGV(.)N(\d+)(v+)_(\w+)")


def build_shim(arch: str, minor: int, rules: Collection[Rule], compiler: Compiler) -> PendingFile | Finding:
    """Return the finished shim with its edges, or the reason why there is none."""
    names = tuple(sorted({rule.name for rule in rules}))
    key = f"shim:{arch}:{minor}:{','.join(names)}"
    try:
        return compiler.once(key, lambda: _lowered(key, *_compile(arch, rules, compiler), minor))
    except CompileError as cause:
        return error(
            Code.CANNOT_RETARGET,
            f"{cause}; --retarget compiles a shim for these symbols",
            symbols=names,
            details=(", ".join(names),) if len(names) > 5 else (),
            remedy=f"install a C compiler for {arch} with glibc's headers, or name the one that built the wheel in CC",
        )


def _compile(arch: str, rules: Collection[Rule], compiler: Compiler) -> tuple[str, Elf]:
    files = sorted({file for rule in rules for file in rule.home.split()})
    exports = "".join(sorted({f"{SHIM_PREFIX}{rule.name}; " for rule in rules}))
    script = compiler.runtime.scratch.write(f"{{ global: {exports}local: *; }};\n".encode())
    libraries = ["-l:libstdc++.so.6"] * any(file.startswith("cxx") for file in files) + ["-lm", "-ldl", "-lpthread"]
    if "once.c" in files:
        # Its clean-up needs the process's one unwinder. The arithmetic must still come from the static libgcc.
        libraries += ["-lgcc", "-l:libgcc_s.so.1"]
    arguments = [*_FLAGS, *_macro_flags(arch, rules, files), *(os.path.join(_SOURCES, file) for file in files)]
    arguments += ["-Xlinker", f"--version-script={script}", "-Wl,--as-needed", *libraries]
    path, elf = compiler.compile(arch, SHIM, arguments)
    if libc_of(elf) is MUSL:
        raise CompileError("the C compiler links against musl, not glibc")
    imports = (symbol.name for symbol in elf.symbols.imports)
    if "stat.c" in files and not any("xstat" in name or "xmknod" in name for name in imports):
        # mold 1.10 drops them, and the calls are then left unbound.
        raise CompileError("the C compiler's linker drops references to old symbol versions, unlike ld, gold and lld")
    return path, elf


def _macro_flags(arch: str, rules: Collection[Rule], files: Collection[str]) -> list[str]:
    """Return the macros that pass the tables' contents to the C sources."""
    rows = [row for row in shim_rows(arch) if set(row.rule.home.split()) <= set(files)]
    since = {f"-DSINCE_{name}={row.rule.since}" for row in rows for name in row.names}
    helpers = {f"HELPER({rule.name})" for rule in rules if rule.home == "libgcc.c"}
    parts = filter(None, (_VECTOR_NAME.fullmatch(rule.name) for rule in rules))
    vectors = {f"VECTOR({name[0]}, {', '.join(name.groups())})" for name in parts}
    return [*sorted(since), f"-DHELPERS={' '.join(sorted(helpers))}", f"-DVECTORS={' '.join(sorted(vectors))}"]


def _lowered(key: str, path: str, elf: Elf, minor: int) -> PendingFile:
    """Lower the shim like any other file, since it is built against the build machine's glibc."""
    file = generated_library(key, path, elf)
    found = blocked(Graph(elf.arch, GLIBC, {key: file.binary}, {key: tuple(file.edges)}, (key,)), minor)
    if not found:
        return file
    unreplaceable = [o.symbol.name if o.symbol else o.need.what for o in found[key] if o.rule(minor) is None]
    unreplaceable += [
        symbol.name for _, symbol, rule in chosen_rules(found, minor) if rule.treatment in _ADDS_A_LIBRARY
    ]
    if unreplaceable:
        raise CompileError(f"the C compiler's output needs {', '.join(unreplaceable)}, which glibc 2.{minor} lacks")
    lower(file, found[key], minor, {})
    return with_edit_applied(file)
