"""The pipeline: read, survey, plan, apply, verify. Renaming into place is left to the caller."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

from wheelfix._archive.layout import name_of
from wheelfix._archive.names import WheelName
from wheelfix._archive.wheel import Wheel, open_wheel
from wheelfix._elf.edit import NO_EDIT
from wheelfix._errors import RefusedError, doing, refuse_on_errors, usage
from wheelfix._findings import Finding, error, has_errors, note, size_text, warning
from wheelfix._loader.graph import Binary, Graph
from wheelfix._plan.apply import Draft, apply, copy_through
from wheelfix._plan.manifest import Plan, make_plan
from wheelfix._plan.placement import Placed, place_binaries
from wheelfix._plan.relocate import Relocation, relocate
from wheelfix._policy.hazards import hazards
from wheelfix._policy.tags import Tag, parse_tag
from wheelfix._provenance.paperwork import paperwork
from wheelfix._provenance.sbom import Shipped
from wheelfix._results import Library, RepairResult, Rung, ShowResult
from wheelfix._run import Run
from wheelfix._survey import Survey, survey

_PYPI_LIMIT = 100 << 20


class Planned(NamedTuple):
    plan: Plan
    moved: Relocation
    placed: list[Placed]
    findings: list[Finding]


def prepare(path: str, run: Run, listed: bool = False) -> tuple[RepairResult, Draft | None]:
    """Repair a wheel into a verified draft. `listed` means that it came from a folder, not by its own name."""
    with open_wheel(path, run) as wheel:
        if reason := _needs_nothing(wheel, run, listed):
            draft = _write(wheel, None, wheel.name, run)
            return _result(wheel, wheel.name, draft, run, [reason], status="unchanged"), draft
        seen = survey(wheel, run)
        refuse_on_errors(seen.findings)
        plan, moved, placed, findings = _plan(wheel, seen, run, in_full=True)
        refuse_on_errors(findings)
        unchanged = plan.unchanged and run.options.zip_compression_level is None
        name = wheel.name if unchanged else plan.name
        draft = _write(wheel, None if unchanged else plan, name, run)
    tag = _best(name)
    edited = (item for item in placed if not item.vendored and (item.edit != NO_EDIT or item.binary.staged))
    result = _result(
        wheel, name, draft, run, findings,
        status="unchanged" if unchanged else "repaired",
        tag=str(tag) if tag else None,
        reaches=tag.distributions() if tag else (),
        vendored=_libraries(seen.graph),
        moved=moved.packages,
        patched=tuple(item.binary.label for item in edited),
    )  # fmt: skip
    return result, draft


def show(path: str, run: Run, listed: bool = False) -> ShowResult:
    """Everything but the writing."""
    with open_wheel(path, run, hashed=False) as wheel:
        if reason := _needs_nothing(wheel, run, listed):
            return ShowResult(input=Path(path), status="unchanged", findings=(reason,))
        seen = survey(wheel, run, hints=True)
        planned = None if has_errors(seen.findings) else _plan(wheel, seen, run, in_full=False)
    findings = planned.findings if planned else [*seen.findings, *hazards(seen.graph, run)]
    refused = has_errors(findings)
    incomplete = any(finding.code in ("missing-library", "unusable-library") for finding in findings)
    tag = None if incomplete else seen.verdict.best if refused else _best(seen.name)
    return ShowResult(
        input=Path(path),
        status="refused" if refused else "unchanged" if planned and planned.plan.unchanged else "repairable",
        tag=str(tag) if tag else None,
        reaches=tag.distributions(everything=True) if tag else (),
        vendored=_libraries(seen.graph),
        moved=planned.moved.packages if planned else (),
        ladder=tuple(Rung(tag=str(older), blockers=tuple(found)) for older, found in seen.verdict.ladder()),
        findings=tuple(findings),
    )


def _needs_nothing(wheel: Wheel, run: Run, listed: bool) -> Finding | None:
    """Why the wheel is simply copied through. Named on its own, such a wheel is usually a mistake."""
    filename = os.path.basename(wheel.path)
    if wheel.name.for_other_system:
        message = f"{filename} is for {', '.join(wheel.name.platforms)}, not for Linux"
        if not listed:
            raise RefusedError(error("other-system", message, remedy="use delocate on macOS, delvewheel on Windows"))
        return note("other-system", message)
    if wheel.binaries:
        return None
    message = f"{filename} has no binaries"
    if not (listed or run.options.allow_pure_python_wheel):
        remedy = "check that the build compiled its extensions, or pass --allow-pure-python-wheel"
        raise RefusedError(error("pure-wheel", message, remedy=remedy))
    if any(platform.startswith("linux") for platform in wheel.name.platforms):
        return warning("pure-wheel", f"{message}, yet a linux tag", remedy="check that the build compiled them")
    return note("pure-wheel", message)


def _plan(wheel: Wheel, seen: Survey, run: Run, in_full: bool) -> Planned:
    """A report shows neither new names nor paperwork, so for one no library is hashed or traced to a package."""
    graph = seen.graph

    def digest(file: str) -> str:
        return _sha256(file, run) if in_full else file

    def of(binary: Binary, file: str | None) -> str:
        return wheel.members[binary.place].packed.sha256.hex() if binary.place and not file else digest(file or "")

    outside = [binary for binary in graph.shipped() if binary.path]
    run.workers.map(lambda binary: of(binary, binary.path), outside, lambda binary: binary.elf.size)
    digests = {binary.key: of(binary, binary.staged or binary.path) for binary in graph.shipped()}
    moved = relocate(wheel, graph)
    placed, placing = place_binaries(wheel, graph, moved, digests, run.options)
    shipped = [
        Shipped(item.binary, name_of(item.place, wheel.name.stem, moved.root), of(item.binary, item.binary.path))
        for item in placed
        if item.vendored and in_full
    ]
    papers, remarks = paperwork(wheel, graph, shipped, seen.findings, seen.history, run)
    plan, collisions = make_plan(wheel, seen.name, moved, placed, papers, _epoch(run))
    launchers = [
        note(
            "launcher",
            f"the program {place.path} moves to {moved(place)}; a launcher stands in for it",
            file=str(place),
        )
        for place in moved.programs
    ]
    findings = [*seen.findings, *launchers, *placing, *hazards(graph, run), *remarks, *collisions]
    return Planned(plan, moved, placed, findings)


def _write(wheel: Wheel, plan: Plan | None, name: WheelName, run: Run) -> Draft | None:
    """Without a plan, the input is copied."""
    if run.options.dry_run:
        return None
    draft = Draft(os.path.join(run.options.wheel_dir, str(name)), run)
    if plan:
        apply(plan, wheel, draft, run)
    else:
        copy_through(wheel.path, draft, run)
    return draft


def _result(
    wheel: Wheel, name: WheelName, draft: Draft | None, run: Run, findings: list[Finding], **rest: object
) -> RepairResult:
    size = os.path.getsize(draft.path) if draft else None
    if size and size > _PYPI_LIMIT:
        message = f"the wheel is {size_text(size)}, and PyPI rejects files over 100 MB by default"
        remedy = "try --strip, share large libraries through --provided-by, or ask PyPI for a higher limit"
        findings = [*findings, warning("over-pypi-limit", message, remedy=remedy)]
    output = Path(run.options.wheel_dir, str(name))
    return RepairResult(input=Path(wheel.path), output=output, size=size, findings=tuple(findings), **rest)  # type: ignore[arg-type]


def _best(name: WheelName) -> Tag | None:
    tags = [tag for tag in map(parse_tag, name.platforms) if tag]
    return min(tags, key=lambda tag: (tag.libc or "none", tag.minor), default=None)


def _libraries(graph: Graph) -> tuple[Library, ...]:
    chains = graph.chains()
    edges = [*graph.included, *(edge for binary in graph.shipped() for edge in graph.edges[binary.key])]
    rules = {edge.target: edge.step.rule for edge in reversed(edges) if edge.step}
    return tuple(
        Library(
            name=binary.label,
            source="wheelfix" if binary.generated else binary.path,
            rule=rules.get(binary.key, "--retarget"),
            size=binary.elf.size,
            chain=(*chains(binary.key)[:-1], binary.label),
        )
        for binary in graph.shipped()
        if binary.path
    )


def _sha256(path: str, run: Run) -> str:
    def compute() -> str:
        digest, buffer = hashlib.sha256(), memoryview(bytearray(1 << 18))
        with doing("read", path), open(path, "rb", buffering=0) as file:
            while size := file.readinto(buffer):
                run.workers.check()
                digest.update(buffer[:size])
        return digest.hexdigest()

    return run.memo.get(("sha256", path), compute)


def _epoch(run: Run) -> int | None:
    text = run.environ.get("SOURCE_DATE_EPOCH")
    try:
        return int(text) if text else None
    except ValueError:
        raise usage(f"SOURCE_DATE_EPOCH is {text!r}, not a whole number of seconds", "correct or unset it") from None
