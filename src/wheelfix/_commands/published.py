"""Judge a wheel that came in a folder with a portable tag, and so counts as its publisher's work.

Lock files hold its hash, and what it leaves out was left out on purpose. So it is copied byte for byte, unless its
tag promises an older system than its binaries allow, or the options ask for an older one.
"""

import os
from pathlib import Path
from typing import NamedTuple

from wheelfix._commands.as_it_stands import installed_resolver
from wheelfix._commands.originals import ORIGINALS, is_earlier_output, lies_beside
from wheelfix._commands.run import Run
from wheelfix._loader.graph import Graph, LibrarySource
from wheelfix._loader.needs import Need
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note
from wheelfix._model.options import Options, flag
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tags import Tag, linux_tags
from wheelfix._provenance.history import read_history
from wheelfix._stages.judge.verdict import Verdict, judge
from wheelfix._stages.resolve.review import review_libraries
from wheelfix._stages.resolve.target import WrongPlatformError, identify, select_target
from wheelfix._wheel.wheel import Wheel

#: The needs that a file declares itself, and that an older system's loader refuses.
_DECLARED = (Code.TOO_NEW_VERSION, Code.PACKED_RELOCATIONS, Code.TOO_NEW_LAYOUT)
#: The options that would change a wheel that is named, and that do not touch one that is copied.
_EDITING_OPTIONS = (
    "strip",
    "strip_debug",
    "dedupe",
    "clear_execstack",
    "vendor",
    "include",
    "include_data",
    "only_plat",
)


class Published(NamedTuple):
    """A publisher's wheel, as it stands."""

    verdict: Verdict
    #: The tags that promise an older system than its binaries allow.
    false_tags: list[Tag]
    needs_rewriting: bool
    #: The libraries that it needs and does not hold.
    left_out: list[str]
    #: What to report if it is copied.
    findings: list[Finding]


def judge_published(wheel: Wheel, run: Run) -> Published | None:
    """Judge a wheel that has binaries, or return None if its tags are not portable."""
    claimed = [tag for tag in linux_tags(wheel.name.platforms) if tag.libc]
    if not claimed:
        return None
    history, (target, _) = read_history(wheel), identify(wheel)
    options = history.applied_to(run.options)
    resolver = installed_resolver(wheel, target, history, options, run.distributions, run.machine)
    graph, _ = resolver.resolve()
    verdict = judge(graph, wheel.name, target, options)
    false_tags, left_out = [tag for tag in claimed if not _is_true(tag, verdict)], missing_libraries(graph)
    denied = [finding for finding in review_libraries(graph, resolver.policy) if finding.code == Code.DENIED_LIBRARY]
    findings = [*wheel.findings, *denied, _copied_note(wheel, run.options)]
    findings += [left_out_note(left_out)] if left_out else []
    try:
        wanted = select_target(wheel, options, run.origin("plat"), run.host)[0].wanted
    except WrongPlatformError:
        wanted = None
        findings.append(note(Code.TARGET_ORIGIN, f"{options.plat} is for another platform, and is not applied"))
    is_old_enough = not (wanted and wanted.libc) or any(
        t.libc is wanted.libc and t.minor <= wanted.minor for t in claimed
    )
    return Published(verdict, false_tags, bool(false_tags) or not is_old_enough, left_out, findings)


def left_out_note(libraries: list[str]) -> Finding:
    """Name the libraries that a publisher's wheel leaves to its users."""
    message = f"left to users by its publisher: {abbreviate(libraries)}"
    remedy = "to vendor such a library, name the wheel instead of its folder"
    return note(Code.PUBLISHED_WHEEL, message, library=libraries[0], details=tuple(libraries), remedy=remedy)


def false_tag_note(tags: list[Tag]) -> Finding:
    """Say why a publisher's wheel is not copied."""
    names = tuple(map(str, tags))
    return note(
        Code.PUBLISHED_WHEEL, f"its binaries are too new for {abbreviate(names)}, so it is repaired", details=names
    )


def _copied_note(wheel: Wheel, options: Options) -> Finding:
    idle = [flag(name) for name in _EDITING_OPTIONS if getattr(options, name) != getattr(Options, name)]
    idle += ["-z"] if options.zip_compression_level is not None else []
    without = f", without {', '.join(idle)}" if idle else ""
    # A wheel that is named cannot be written over itself.
    is_in_place = lies_beside(wheel.path, Path(options.wheel_dir, str(wheel.name)))
    how = "name it, with another folder for -w" if is_in_place else "name it"
    if idle and is_earlier_output(wheel.path):
        how = f"name {os.path.join(os.path.dirname(wheel.path), ORIGINALS)}, which has its original"
    message = f"its tag is portable, so it is copied as it is{without}; to repair it, {how}"
    return note(Code.PUBLISHED_WHEEL, message, details=tuple(idle))


def _is_true(tag: Tag, verdict: Verdict) -> bool:
    """Tell whether the tag's oldest system is new enough. Every other fault is the publisher's to judge."""
    if tag.libc is not verdict.graph.libc:
        return verdict.holds(tag)
    return not any(_dates_the_system(need) and need.blocks(tag.minor) for need in verdict.needs)


def _dates_the_system(need: Need) -> bool:
    return need.minor is not None and (need.code in _DECLARED or is_libc(need.library or ""))


def missing_libraries(graph: Graph) -> list[str]:
    """List the libraries that a graph needs and lacks."""
    edges = (edge for binary in graph.shipped() for edge in graph.edges[binary.key])
    missing = (edge for edge in edges if edge.kind is LibrarySource.MISSING and not edge.optional)
    return list(dict.fromkeys(os.path.basename(edge.name) for edge in missing))
