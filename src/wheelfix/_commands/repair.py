"""The pipeline: read, survey, plan, apply, verify. Renaming into place is left to the caller."""

import hashlib
import os
from pathlib import Path

from wheelfix._commands.planning import best_tag, libraries, passes_through, plan_repair
from wheelfix._commands.survey import survey
from wheelfix._loader.graph import Graph
from wheelfix._model.errors import doing, refuse_on_errors
from wheelfix._model.findings import Finding, size_text, warning
from wheelfix._model.record import replace
from wheelfix._model.results import RepairResult
from wheelfix._provenance.paperwork import trace_ahead
from wheelfix._runtime.run import Run
from wheelfix._stages.plan.manifest import Plan
from wheelfix._stages.write.stage import Draft, apply, copy_through
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.wheel import Wheel, open_wheel

_PYPI_LIMIT = 100 << 20


def prepare(path: str, run: Run, listed: bool = False) -> tuple[RepairResult, Draft | None]:
    """Repair a wheel into a verified draft. `listed` means that it came from a folder, not by its own name."""
    with open_wheel(path, run) as wheel:
        if reason := passes_through(wheel, run.options, listed):
            return _write(wheel, None, wheel.name, [reason, *wheel.findings], run)
        seen = survey(wheel, run, listed)
        refuse_on_errors(seen.findings)
        _, hashes = run.workers.both(lambda: trace_ahead(seen.graph, run), lambda: _hashes(seen.graph, run))
        plan, name, moved, placed, findings = plan_repair(wheel, seen, run, listed, hashes)
        refuse_on_errors(findings)
        result, draft = _write(wheel, plan, name, findings, run)
    tag = best_tag(name)
    result = replace(
        result,
        tag=str(tag) if tag else None,
        reaches=tag.distributions() if tag else (),
        vendored=libraries(seen.graph),
        moved=moved.packages,
        patched=tuple(item.binary.label for item in placed if item.changes and not item.vendored),
    )
    return result, draft


def _write(
    wheel: Wheel, plan: Plan | None, name: WheelName, findings: list[Finding], run: Run
) -> tuple[RepairResult, Draft | None]:
    """Without a plan, the input is copied."""
    output, draft, size = Path(run.options.wheel_dir, str(name)), None, None
    if not run.options.dry_run:
        draft = Draft(str(output), run)
        if plan:
            apply(plan, wheel, draft, run)
        else:
            copy_through(wheel.path, draft, run)
        with doing("read", draft.path):
            size = os.path.getsize(draft.path)
    if size and size > _PYPI_LIMIT:
        message = f"the wheel is {size_text(size)}, and PyPI rejects files over 100 MB by default"
        remedy = "try --strip, share large libraries through --provided-by, or ask PyPI for a higher limit"
        findings = [*findings, warning("over-pypi-limit", message, remedy=remedy)]
    result = RepairResult(
        input=Path(wheel.path),
        status="repaired" if plan else "unchanged",
        output=output,
        size=size,
        findings=tuple(findings),
    )
    return result, draft


def _hashes(graph: Graph, run: Run) -> dict[str, str]:
    """The SHA-256 of every shipped file that is not a member as it stands, each computed once in a run."""

    def compute(path: str) -> str:
        digest = hashlib.sha256()
        with doing("read", path), open(path, "rb", buffering=0) as file:
            buffer = memoryview(bytearray(min(sizes[path], 1 << 20)))
            while size := file.readinto(buffer):
                run.workers.check()
                digest.update(buffer[:size])
        return digest.hexdigest()

    sizes = {path: binary.elf.size for binary in graph.shipped() for path in (binary.path, binary.staged) if path}
    paths = list(sizes)
    digests = run.workers.map(lambda p: run.memo.get(("sha256", p), lambda: compute(p)), paths, sizes.__getitem__)
    return dict(zip(paths, digests, strict=True))
