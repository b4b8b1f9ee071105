"""lddtree: list the libraries of one file, with the rule that found each."""

import os
from dataclasses import dataclass
from typing import Literal

from wheelfix._commands.doctor.binary import read_binary
from wheelfix._commands.doctor.symptoms import missing_libraries
from wheelfix._commands.run import Run
from wheelfix._loader.process import Dependency, Loaded, Process
from wheelfix._loader.search import Search
from wheelfix._loader.steps import SearchRule
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, error, has_errors
from wheelfix._platforms.libc import GLIBC, libc_of
from wheelfix._runtime.paths import exists, real_path

#: Reports are built and printed recursively, so their depth is bounded.
_MAX_DEPTH = 100


@dataclass(frozen=True, kw_only=True)
class Branch:
    """One dependency in the tree. A library's own dependencies appear once, under the file that first loads it."""

    name: str
    #: None where it is not found, or cannot be loaded.
    path: str | None
    rule: str | None
    optional: bool
    #: For a missing library, every place tried.
    tried: tuple[str, ...]
    #: Other files of that name, further down the same search path.
    shadows: tuple[str, ...]
    needs: "tuple[Branch, ...]"
    #: Whether the process had the library already. The JSON leaves this out.
    is_reused: bool


@dataclass(frozen=True, kw_only=True)
class Report:
    """The result of doctor or lddtree for one file."""

    input: str
    path: str | None = None
    status: Literal["passed", "failed"]
    #: The interpreter that opens it, for doctor.
    python: str | None = None
    needs: tuple[Branch, ...] = ()
    findings: tuple[Finding, ...] = ()


def report(given: str, process: Process, file: Loaded, findings: list[Finding], python: str | None = None) -> Report:
    """Build a file's report, with its tree of libraries."""
    return Report(
        input=given,
        path=file.path,
        status="failed" if has_errors(findings) else "passed",
        python=python,
        needs=tuple(_branch(process, needed) for needed in file.needed),
        findings=tuple(findings),
    )


def _branch(process: Process, needed: Dependency, depth: int = 1) -> Branch:
    if depth > _MAX_DEPTH:
        message = f"{needed.name} lies at the end of a chain of over {_MAX_DEPTH} libraries, the limit"
        raise RefusedError(error(Code.OVER_LIMIT, message, library=needed.name, remedy="start from a later library"))
    target = needed.target
    is_first = target is not None and target.cause is needed
    others = {hit.candidate.real: hit for hit in reversed(process.copies(needed))} if is_first else {}
    return Branch(
        name=needed.name,
        path=target.path if target else None,
        rule=needed.step.reason if needed.step else None,
        optional=needed.optional,
        tried=() if needed.step else tuple(map(str, process.search.tried(needed.name, needed.dependent.scope))),
        shadows=tuple(
            f"{hit.candidate.path} ({hit.step.reason})"
            for real, hit in reversed(others.items())
            if target and real != target.real
        ),
        needs=tuple(_branch(process, inner, depth + 1) for inner in target.needed) if target and is_first else (),
        is_reused=needed.step is not None and needed.step.rule in (SearchRule.ALREADY_LOADED, SearchRule.LOADER),
    )


def lddtree(given: str, run: Run) -> list[Report]:
    """Resolve one file's libraries as the loader would, without an interpreter."""
    host = run.host
    path = host.inside(given)
    # Under --sysroot the path may be one inside the sysroot, or lie outside it, where its $ORIGIN leads nowhere.
    is_outside = bool(host.root) and host.real(path) is None and exists(given)
    is_outside = is_outside and not os.path.abspath(given).startswith(f"{host.root}/")
    real = real_path(given) if is_outside else host.real(path)
    elf = read_binary(given, real or "")
    assert real is not None
    if elf.is_program and not is_outside:
        path = real.removeprefix(host.root)
    libc = libc_of(elf, os.path.basename(given)) or GLIBC
    process = Process(Search(host, elf.arch, libc, run.options, run.runtime.environ, lenient=False), elf)
    file = process.open(path, real, elf, None if is_outside else os.path.dirname(path))
    return [report(given, process, file, list(missing_libraries(process, file, None)))]
