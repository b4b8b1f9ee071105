"""The shim: the functions under c/ that a wheel needs, compiled into one small library."""

import os
import shlex
from collections.abc import Collection

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf, read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.graph import Binary, Edge, Graph, Kind
from wheelfix._model.findings import Finding, error
from wheelfix._runtime.process import execute, which
from wheelfix._runtime.run import Run
from wheelfix._stages.rewrite.pending import Draft, rewritten
from wheelfix._stages.rewrite.retarget.lower import SHIM, blocked, choices, lower
from wheelfix._stages.rewrite.retarget.rules import SHIM_PREFIX, Rule

_SOURCES = os.path.join(os.path.dirname(__file__), "c")
# fmt: off
_FLAGS = [
    "-shared", "-fPIC", "-O2", "-std=gnu11", "-fno-builtin", "-fno-strict-aliasing", "-U_FORTIFY_SOURCE",
    # Cancellation and C++ exceptions unwind through these functions.
    "-fasynchronous-unwind-tables",
    # Only what the version script exports is kept.
    "-ffunction-sections", "-fdata-sections", "-Wl,--gc-sections", "-Wl,-Bsymbolic",
    # No path reaches the output, and no start file brings the build machine's ISA level.
    "-g0", "-s", "-nostartfiles", "-static-libgcc", f"-Wl,-soname,{SHIM}",
    # It registers destructors, so it must outlive the library that loaded it.
    "-Wl,-z,nodelete", "-Wl,-z,defs,-z,noexecstack,-z,relro,-z,now",
]
# fmt: on
_BASELINE = {"x86_64": ["-march=x86-64"], "aarch64": ["-march=armv8-a", "-Wl,-z,max-page-size=65536"]}


class _BuildError(Exception):
    pass


def build_shim(arch: str, minor: int, rules: Collection[Rule], run: Run) -> Draft | Finding:
    """The finished shim with its edges, or why there is none."""
    names = tuple(sorted({rule.name for rule in rules}))
    key = f"shim:{arch}:{minor}:{','.join(names)}"

    def build() -> Draft | Finding:
        try:
            return _lowered(key, _compile(arch, rules, run), arch, minor)
        except _BuildError as cause:
            return error(
                "cannot-retarget",
                f"{cause}; --retarget compiles a shim for these symbols",
                symbols=names,
                details=(", ".join(names),) if len(names) > 5 else (),
                remedy=f"install a C compiler for {arch} with glibc's headers, or name one in CC",
            )

    return run.memo.get(key, build)


def _compiler(arch: str, run: Run) -> list[str]:
    try:
        given = shlex.split(run.environ.get("CC", ""))
    except ValueError as cause:
        raise _BuildError(f"CC cannot be read as a command ({cause})") from None
    cross = f"{ARCHES[arch].triplet}-gcc"
    names = given[:1] or (["cc", "gcc", "clang", cross] if arch == os.uname().machine else [cross])
    path = next(filter(None, (which(name, run.environ) for name in names)), None)
    if path is None:
        source = " (from CC)" if given else ""
        raise _BuildError(f"there is no C compiler: {' or '.join(names[:3])}{source} is not on PATH")
    return [path, *given[1:]]


def _compile(arch: str, rules: Collection[Rule], run: Run) -> str:
    compiler, output = _compiler(arch, run), run.scratch.path()
    files = sorted({rule.home for rule in rules})
    exports = "".join(sorted({f"{SHIM_PREFIX}{rule.name}; " for rule in rules}))
    script = run.scratch.write(f"{{ global: {exports}local: *; }};\n".encode())
    helpers = " ".join(sorted({f"HELPER({rule.name})" for rule in rules if rule.home == "libgcc.c"}))
    libraries = ["-l:libstdc++.so.6"] * any(file.startswith("cxx") for file in files) + ["-lm", "-ldl", "-lpthread"]
    command = [*compiler, *_FLAGS, *_BASELINE[arch], f"-DHELPERS={helpers}", "-o", output]
    command += [os.path.join(_SOURCES, file) for file in files]
    command += ["-Xlinker", f"--version-script={script}", "-Wl,--as-needed", *libraries]
    environ = {name: value for name, value in run.environ.items() if name != "LD_RUN_PATH"}
    outcome = execute(command, environ, check=run.workers.check)
    if outcome.status:
        raise _BuildError(f"the C compiler {compiler[0]} failed for {arch}: {outcome.reason}")
    imports = (symbol.name for symbol in _read(output, arch).symbols.imports)
    if "stat.c" in files and not any("xstat" in name or "xmknod" in name for name in imports):
        # mold 1.10 does, and the calls then lead nowhere.
        raise _BuildError("the C compiler's linker drops references to old symbol versions, unlike ld, gold and lld")
    return output


def _read(path: str, arch: str) -> Elf:
    try:
        elf = read_elf(path)
    except (OSError, ElfError):
        elf = None
    if elf is None or elf.arch != arch or elf.soname != SHIM:
        raise _BuildError(f"the C compiler did not make a library for {arch}")
    if any(link.name == "libc.so" or link.name.startswith("libc.musl") for link in elf.links):
        raise _BuildError("the C compiler links against musl, not glibc")
    return elf


def _lowered(key: str, path: str, arch: str, minor: int) -> Draft:
    """The shim is built against this machine's glibc, so it is lowered like any other file."""
    binary = Binary(key, SHIM, _read(path, arch), path=path, generated=True)
    draft = Draft(binary, tuple(Edge(link.name, Kind.SYSTEM) for link in binary.elf.links))
    found = blocked(Graph(arch, "glibc", {key: binary}, {key: tuple(draft.edges)}, (key,)), minor)
    if not found:
        return draft
    stuck = [o.symbol.name if o.symbol else o.need.what for o in found[key] if o.rule(minor) is None]
    stuck += [symbol.name for _, symbol, rule in choices(found, minor) if rule.treatment == "shim"]
    if stuck:
        raise _BuildError(f"the C compiler's output needs {', '.join(stuck)}, which glibc 2.{minor} lacks")
    lower(draft, found[key], minor, None)
    try:
        return Draft(binary._replace(elf=rewritten(path, binary.elf, draft.change)), tuple(draft.edges))
    except ElfError as cause:
        raise _BuildError(f"the C compiler's output {cause}") from None
