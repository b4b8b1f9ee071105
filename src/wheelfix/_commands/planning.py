"""From a verdict to a plan, and the plan as reports tell it. `repair` and `show` share this."""

from collections.abc import Mapping
from typing import NamedTuple

from wheelfix._commands.survey import Survey
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.errors import RefusedError, usage
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import Options
from wheelfix._model.results import Library
from wheelfix._platforms.tags import Tag, parse_tag
from wheelfix._provenance.paperwork import paperwork
from wheelfix._provenance.sbom import Shipped
from wheelfix._runtime.run import Run
from wheelfix._stages.judge.hazards import hazards
from wheelfix._stages.plan.manifest import Plan, make_plan
from wheelfix._stages.plan.placement import Placed, place_binaries
from wheelfix._stages.plan.relocate import Relocation, relocate
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.wheel import Wheel


class Planned(NamedTuple):
    #: None where a copy of the input is the result.
    plan: Plan | None
    name: WheelName
    moved: Relocation
    placed: list[Placed]
    findings: list[Finding]


def passes_through(wheel: Wheel, options: Options, listed: bool) -> Finding | None:
    """Why the wheel has nothing to repair. Named on its own, such a wheel is usually a mistake."""
    if wheel.name.for_other_system:
        message = f"{wheel.name} is for {', '.join(wheel.name.platforms)}, not for Linux"
        if not listed:
            raise RefusedError(error("other-system", message, remedy="use delocate on macOS, delvewheel on Windows"))
        return note("other-system", message)
    if wheel.binaries:
        return None
    message = f"{wheel.name} has no binaries"
    if not (listed or options.allow_pure_python_wheel):
        remedy = "check that the build compiled its extensions, or pass --allow-pure-python-wheel"
        raise RefusedError(error("pure-wheel", message, remedy=remedy))
    if any(platform.startswith("linux") for platform in wheel.name.platforms):
        return warning("pure-wheel", f"{message}, yet a linux tag", remedy="check that the build compiled them")
    return note("pure-wheel", message)


def plan_repair(wheel: Wheel, seen: Survey, run: Run, listed: bool, hashes: Mapping[str, str] | None) -> Planned:
    """`hashes` has each outside file's SHA-256. A report shows neither new names nor paperwork, and gives none."""
    graph = seen.graph

    def digest(binary: Binary, file: str | None) -> str:
        if file is None and binary.place:
            return wheel.members[binary.place].packed.sha256.hex()
        return binary.key if hashes is None or file is None else hashes[file]

    digests = {binary.key: digest(binary, binary.staged or binary.path) for binary in graph.shipped()}
    moved = relocate(wheel, graph)
    placed, placing = place_binaries(wheel, graph, moved, digests, run.options)
    shipped = [
        Shipped(item.binary, name_of(item.place, wheel.name.stem, moved.root), digest(item.binary, item.binary.path))
        for item in placed
        if item.vendored and hashes is not None
    ]
    papers, remarks = paperwork(wheel, graph, shipped, seen.findings, seen.history, run)
    plan, collisions = make_plan(wheel, seen.name, moved, placed, papers, _epoch(run))
    launchers = [
        note("launcher", f"the program {place.path} moves to {moved(place)}, behind a launcher", file=str(place))
        for place in moved.programs
    ]
    findings = [*seen.findings, *launchers, *placing, *hazards(graph, run), *remarks, *collisions]
    if plan.same_files and _good_as_it_is(wheel.name, seen, bool(papers), run.options, listed):
        return Planned(None, wheel.name, moved, placed, findings)
    return Planned(plan, plan.name, moved, placed, findings)


def _good_as_it_is(old: WheelName, seen: Survey, has_papers: bool, options: Options, listed: bool) -> bool:
    """Whether a wheel whose files need no change is left alone."""
    if options.zip_compression_level is not None:
        return False
    if not listed:
        return set(old.tags) == set(seen.name.tags) and not has_papers
    # A wheelhouse holds other people's wheels too. One more tag is not worth changing their hashes.
    claimed, wanted = best_tag(old), seen.wanted
    reaches_far_enough = not wanted or bool(claimed and claimed.minor <= wanted.minor)
    has_decisions = has_papers and bool(options.exclude or options.allow_execstack or options.disable_isa_ext_check)
    return set(old.tags) <= set(seen.name.tags) and reaches_far_enough and not has_decisions


def best_tag(name: WheelName) -> Tag | None:
    tags = [tag for tag in map(parse_tag, name.platforms) if tag]
    return min(tags, key=lambda tag: (tag.libc or "none", tag.minor), default=None)


def libraries(graph: Graph) -> tuple[Library, ...]:
    """The vendored libraries, nearest first."""
    chains = graph.chains()
    shipped = graph.shipped()
    edges = [*graph.included, *(edge for binary in shipped for edge in graph.edges[binary.key])]
    rules = {edge.target: edge.step.rule for edge in reversed(edges) if edge.step}
    return tuple(
        Library(
            name=binary.label,
            source="wheelfix" if binary.generated else binary.path,
            rule=rules.get(binary.key, "--retarget"),
            size=binary.elf.size,
            chain=(*chains(binary.key)[:-1], binary.label),
        )
        for binary in shipped
        if binary.path
    )


def _epoch(run: Run) -> int | None:
    text = run.environ.get("SOURCE_DATE_EPOCH")
    try:
        return int(text) if text else None
    except ValueError:
        raise usage(f"SOURCE_DATE_EPOCH is {text!r}, not a whole number of seconds", "correct or unset it") from None
