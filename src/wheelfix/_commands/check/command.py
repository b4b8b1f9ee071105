"""check: tell whether a wheel meets its tags. Without --load, nothing installed on this machine counts."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from wheelfix._commands.as_it_stands import installed_resolver
from wheelfix._commands.batch import WheelInput
from wheelfix._commands.check.load.bind import load_check
from wheelfix._commands.check.preloads import Preloads, supplied_by_others
from wheelfix._commands.check.upload import upload_errors
from wheelfix._commands.run import Run
from wheelfix._commands.sizes import break_down_input, judge_size
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource
from wheelfix._loader.installed import searches_every_layout
from wheelfix._loader.search import after_origin
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError
from wheelfix._model.findings import Finding, error, has_errors, note, warning
from wheelfix._model.results import CheckResult
from wheelfix._model.text import abbreviate
from wheelfix._platforms.tags import Tag, linux_tags, parse_tag
from wheelfix._provenance.history import read_history
from wheelfix._runtime.paths import is_file
from wheelfix._stages.inspect.instructions import read_instructions
from wheelfix._stages.inspect.stage import with_opened_libraries
from wheelfix._stages.judge.hazards import judge_instructions
from wheelfix._stages.judge.python_abi import faults_as_tagged
from wheelfix._stages.judge.verdict import Verdict, judge
from wheelfix._stages.resolve.policy import review_patterns
from wheelfix._stages.resolve.review import review_libraries, review_missing
from wheelfix._stages.resolve.target import identify
from wheelfix._stages.resolve.unbound import review_installed_symbols
from wheelfix._stages.rewrite.dedupe import judge_copies
from wheelfix._wheel.installable import installer_errors
from wheelfix._wheel.wheel import Wheel, open_wheel

#: Warnings of a repair that are errors here, since they break an installation until they are repaired.
_BREAKS_INSTALLATION = {
    Code.WRONG_RECORD,
    Code.WHEEL_BOM,
    Code.BACKSLASH_NAMES,
    Code.SYMLINK_ENTRIES,
    Code.DOWNLOAD_NAME,
}
_BREAKS_INSTALLATION |= {Code.FOLDER_ENTRIES, Code.STALE_HEADER, Code.STRAY_BYTES}
_MISSING_REMEDY = "repair the wheel; or, if users get it elsewhere, say so with --exclude or --provided-by"


def check(item: WheelInput, run: Run) -> CheckResult:
    """Resolve and judge a wheel without changing it."""
    if run.options.pypi and item.path.endswith((".tar.gz", ".zip")) and is_file(item.path):
        skipped = note(Code.SDIST_SKIPPED, "it is a source distribution, which is not checked; `twine check` reads it")
        return CheckResult(input=Path(item.path), status="passed", findings=(skipped,))
    loads = run.options.load or run.options.oldest
    if loads:
        # A wrong --sysroot is wrong usage, whether or not this wheel has anything to load.
        _ = run.host
    with open_wheel(item.path, run.runtime) as wheel:
        findings = [
            replace(finding, severity="error", remedy="a repair corrects this")
            if finding.code in _BREAKS_INSTALLATION
            else finding
            for finding in wheel.findings
            if finding.code != Code.UNINSTALLABLE
        ]
        # A repair goes on if one installer takes the wheel. A check needs them all to.
        findings += installer_errors(wheel)
        if run.options.pypi:
            findings += upload_errors(wheel)
        best, loaded, graph = None, False, None
        if wheel.name.for_other_system:
            findings.append(note(Code.OTHER_SYSTEM, "it is not for Linux, so only its archive was checked"))
            if loads:
                message = "the load check could not run: the wheel is not for Linux"
                findings.append(error(Code.LOAD_IMPOSSIBLE, message, remedy="check this wheel without --load"))
        elif wheel.binaries:
            try:
                best, loaded, graph = _check_binaries(wheel, run, findings)
            except RefusedError as failure:
                findings += failure.findings
        if run.options.pypi or run.max_size:
            findings += _size_faults(wheel, graph, run.max_size)
    return CheckResult(
        input=Path(item.path),
        status="failed" if has_errors(findings) else "passed",
        tag=str(best) if best else None,
        claimed=wheel.name.platforms,
        loaded=loaded,
        findings=tuple(sorted(findings, key=lambda finding: finding.severity != "error")),
    )


def _check_binaries(wheel: Wheel, run: Run, findings: list[Finding]) -> tuple[Tag | None, bool, Graph]:
    """Add the binaries' faults to `findings`. Return the best true tag, whether a real loader ran, and the graph."""
    history = read_history(wheel)
    options = history.applied_to(run.options)
    target, foreign = identify(wheel)
    resolver = installed_resolver(wheel, target, history, options, run.distributions, run.machine)
    policy, sharing = resolver.policy, resolver.policy.sharing
    graph, ambiguities = resolver.resolve()
    findings += [*review_libraries(graph, policy), *review_patterns(graph, policy)]
    # wheelfix records all that it leaves out, so in a wheel that it repaired any other absent library is missing.
    graph, unproven = (graph, []) if history.document else supplied_by_others(wheel, graph)
    preloads = Preloads(wheel, graph)
    claimed = linux_tags(wheel.name.platforms)
    verdict = judge(with_opened_libraries(graph, wheel), wheel.name, target, options)
    faults = list(review_missing(graph, lambda name: sharing.remedy_for_missing(name) or _MISSING_REMEDY))
    findings += [*_false_tags(wheel, claimed, verdict), *verdict.findings, *faults, *ambiguities, *foreign]
    findings += [*faults_as_tagged(wheel, graph), *_layout_faults(wheel, graph, preloads), *unproven]
    if not options.disable_isa_ext_check:
        findings += judge_instructions(graph, read_instructions(wheel, graph, {}, history), wheel.isa_level)
    findings += judge_copies(wheel, graph)
    loaded = False
    if options.load or options.oldest:
        try:
            loaded, bound = load_check(wheel, graph, preloads, claimed, run)
        except MachineError as failure:
            bound = list(failure.findings)
        known = {(finding.code, finding.file, finding.version) for finding in faults}
        findings += [finding for finding in bound if (finding.code, finding.file, finding.version) not in known]
    # If a real loader ran, it has already checked every symbol.
    findings += [] if loaded else review_installed_symbols(graph, resolver)
    return (None if faults else verdict.best), loaded, graph


def _size_faults(wheel: Wheel, graph: Graph | None, max_size: int | None) -> list[Finding]:
    return [replace(finding, severity="error") for finding in judge_size(break_down_input(wheel, graph), max_size)]


def _false_tags(wheel: Wheel, claimed: list[Tag], verdict: Verdict) -> Iterator[Finding]:
    remedy = "repair the wheel"
    for platform in wheel.name.platforms:
        if parse_tag(platform) is None:
            yield error(Code.FALSE_TAG, f"the tag {platform} is false of a wheel with Linux binaries", remedy=remedy)
    if any(tag.libc is None for tag in claimed):
        yield warning(Code.LINUX_TAG, "a linux tag promises nothing, and PyPI rejects it", remedy=remedy)
    false = sorted((tag for tag in claimed if not verdict.holds(tag)), key=lambda tag: tag.minor)
    for tag in false:
        truth = f"the best true tag is {verdict.best}" if verdict.best else "no portable tag is true"
        yield error(Code.FALSE_TAG, f"the tag {tag} is false; {truth}", remedy=remedy)
    oldest = next((tag for tag in false if tag.libc is verdict.graph.libc), None)
    yield from verdict.against(oldest) if oldest else ()


def _layout_faults(wheel: Wheel, graph: Graph, preloads: Preloads) -> Iterator[Finding]:
    """Yield the faults that show once the files are installed: wrong schemes, loaders and search paths."""
    if pure := sorted(str(place) for place in wheel.binaries if place.scheme == "purelib"):
        message = f"binaries belong in platlib, but purelib holds {abbreviate(pure)}"
        yield error(Code.BINARY_IN_PURELIB, message, file=pure[0], remedy="a repair moves them")
    loader = graph.libc.loaders[graph.arch]
    outside: defaultdict[str, list[str]] = defaultdict(list)
    for binary in graph.shipped():
        label, elf = binary.label, binary.elf
        if elf.is_program and elf.interpreter not in (None, loader):
            message = f"the program {label} asks for the loader {elf.interpreter}, not {loader}"
            yield error(Code.FOREIGN_LOADER, message, file=label, remedy="a repair corrects this")
        for edge in graph.edges[binary.key]:
            if finding := _dependency_fault(wheel, graph, binary, edge, preloads):
                yield finding
        for entry in dict.fromkeys(elf.search_path):
            if after_origin(entry) is None:
                outside[entry].append(label)
    if outside:
        details = tuple(f"{entry or 'the current folder'} in {abbreviate(labels)}" for entry, labels in outside.items())
        message = f"search paths lead out of the wheel: {abbreviate([entry or '.' for entry in outside])}"
        yield warning(Code.BUILD_PATH, message, file=next(iter(outside.values()))[0], details=details)


def _dependency_fault(wheel: Wheel, graph: Graph, binary: Binary, edge: Edge, preloads: Preloads) -> Finding | None:
    label, name = binary.label, edge.name
    evidence = {"file": label, "library": name, "remedy": "a repair corrects this"}
    if edge.kind is LibrarySource.PYTHON:
        return error(Code.NEEDS_LIBPYTHON, f"{label} needs {name}, which many Pythons do not have", **evidence)
    if edge.rename and "/" in name and edge.kind is not LibrarySource.EXCLUDED:
        return error(Code.BUILD_PATH, f"{label} needs {edge.rename} at the fixed path {name}", **evidence)
    target = graph.binaries[edge.target] if edge.target else None
    if target is None or target.place is None or binary.place is None or edge.optional:
        return None
    if edge.is_unreachable:
        message = f"{label} needs {name}, but its search path does not reach {target.label}"
        if how := preloads.evidence(binary, edge):
            return warning(Code.UNREACHABLE_LIBRARY, f"{message}; it loads only {how}", **evidence)
        return error(Code.UNREACHABLE_LIBRARY, message, **evidence)
    if target.place.tree != binary.place.tree and not searches_every_layout(wheel, binary, target.place):
        message = f"{label} reaches {target.label} in a virtual environment, but not under every installer"
        return warning(Code.NO_FIXED_PATH, message, **evidence)
    return None
