"""Choose a wheel's proposal, by running the pipeline with other options than the user's where the wheel needs them.

A publisher's wheel is left alone, or keeps what it leaves out. Under --retarget, a wheel gets the private runtimes
that it cannot do without. After a refused tag, the options that would succeed are tried, so that the hint is true.
"""

import glob
import shlex
from collections.abc import Sequence
from dataclasses import replace

from wheelfix._commands.batch import WheelInput
from wheelfix._commands.published import false_tag_note, judge_published, left_out_note, missing_libraries
from wheelfix._commands.repair import Proposal, propose
from wheelfix._commands.run import Run
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, has_errors, note
from wheelfix._model.options import Options, matches
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tags import Tag, best_tag
from wheelfix._resources.records import Resources
from wheelfix._retarget.hint import hint, is_worth_trying, oldest_reachable
from wheelfix._retarget.runtimes import RUNTIMES
from wheelfix._stages.resolve.target import parse_plat
from wheelfix._wheel.wheel import Wheel

#: A wheel for a later glibc than this misses systems that are still in wide use, such as RHEL 8.
_WIDELY_USED_GLIBC_MINOR = 28


def choose_proposal(wheel: Wheel, item: WheelInput, run: Run) -> Proposal:
    """Return what a repair makes of a wheel that has binaries."""
    published = judge_published(wheel, run) if item.tolerance.published else None
    if published and not published.needs_rewriting:
        return Proposal(published.verdict, Resources(), published.findings, hazards=[])
    left_out = [name for name in (published.left_out if published else ()) if not _is_named(name, run.options)]
    false_tags = published.false_tags if published else []
    if left_out and false_tags:
        # No audit gave it that tag, so nothing says that it lacks a library on purpose. One that is here is vendored.
        trial = propose(wheel, item.tolerance, run.with_options(trace=False).predicting())
        absent = missing_libraries(trial.verdict.graph)
        left_out = [name for name in left_out if name in absent]
    if left_out:
        run = run.with_options(exclude=(*run.options.exclude, *map(glob.escape, left_out)))
    proposal = _with_runtimes(wheel, item, run)
    findings = _with_tried_hint(proposal, wheel, item, run)
    if left_out:
        findings = [f for f in findings if not (f.code == Code.LIBRARY_EXCLUDED and f.library in left_out)]
        findings.append(left_out_note(left_out))
    return proposal._replace(findings=[*findings, false_tag_note(false_tags)] if false_tags else findings)


def choose_and_advise(wheel: Wheel, item: WheelInput, run: Run) -> Proposal:
    """Return the proposal, with a note where its tag is a recent one and --retarget can lower it."""
    proposal = choose_proposal(wheel, item, run)
    tag = best_tag((proposal.manifest or wheel).name.platforms)
    is_recent = tag and tag.libc is GLIBC and tag.minor > _WIDELY_USED_GLIBC_MINOR
    if not is_recent or run.options.retarget or has_errors(proposal.findings):
        return proposal
    advice = hint(proposal.verdict, None)
    return proposal._replace(findings=[*proposal.findings, note(Code.RETARGET_HINT, advice)]) if advice else proposal


def _is_named(library: str, options: Options) -> bool:
    """Tell whether the user's options already decide what becomes of a library."""
    return matches(library, (*options.exclude, *options.deny, *options.vendor, *options.include, *options.keep_name))


def _errors(findings: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def _too_old(findings: Sequence[Finding], options: Options) -> dict[str, Finding]:
    """Map each system library that keeps a file from being lowered, and that could be vendored, to that refusal."""
    return {
        finding.library: finding
        for finding in reversed(_errors(findings))
        if finding.code == Code.CANNOT_RETARGET and finding.library
        if not (is_libc(finding.library) or _is_named(finding.library, options))
    }


def _with_runtimes(wheel: Wheel, item: WheelInput, run: Run) -> Proposal:
    """Propose, and vendor each runtime whose symbols --retarget cannot replace. One may in turn need another."""
    causes: dict[str, Finding] = {}
    first = proposal = propose(wheel, item.tolerance, run)
    while needed := {name: why for name, why in _too_old(proposal.findings, run.options).items() if name in RUNTIMES}:
        causes |= needed
        run = run.with_options(vendor=(*run.options.vendor, *needed))
        proposal = propose(wheel, item.tolerance, run)
    if any(finding.library in causes or finding.file in causes for finding in _errors(proposal.findings)):
        # The user did not ask for the runtime that is refused, and must be told why it was tried.
        return first._replace(findings=[*causes.values(), *proposal.findings])
    notes = [
        note(Code.PRIVATE_RUNTIME, f"{why.file} needs a newer {name} than the tag's systems have", library=name)
        for name, why in causes.items()
    ]
    return proposal._replace(findings=[*notes, *proposal.findings])


def _with_tried_hint(proposal: Proposal, wheel: Wheel, item: WheelInput, run: Run) -> list[Finding]:
    """Return the findings. If the tag is refused, the hint names options that have been seen to succeed."""
    options, errors = run.options, _errors(proposal.findings)
    code = Code.CANNOT_RETARGET if options.retarget else Code.TAG_OUT_OF_REACH
    refusals = [finding for finding in errors if finding.code == code]
    if not refusals or options.no_update_tags or not is_worth_trying(proposal.verdict):
        return proposal.findings
    wanted = parse_plat(options.plat, run.origin("plat"))
    # A trace would run the wheel's code again.
    trial = run.with_options(retarget=True, trace=False)
    remedy: str | None
    vendor, obstacles = _try(wheel, item, trial, errors if options.retarget else None)
    if not obstacles:
        # --retarget overrides AUDITWHEEL_PLAT, so a tag from there must be named.
        remedy = f"this succeeds: {_command(item, options, wanted if 'plat' in run.origins else None, vendor)}"
        # Any other hint would be only a part of this one.
        return [
            replace(finding, remedy=remedy)
            if finding in errors and (finding in refusals or finding.remedy)
            else finding
            for finding in proposal.findings
            if finding.code != Code.RETARGET_HINT
        ]
    remedy = None
    reach, best = oldest_reachable(proposal.verdict), proposal.verdict.best
    if reach and reach != wanted and (options.retarget or not best or reach.minor < best.minor):
        vendor, left = _try(wheel, item, trial.with_options(plat=str(reach)), None)
        remedy = None if left else f"the oldest tag that succeeds: {_command(item, options, reach, vendor)}"
    if options.retarget:
        return [replace(f, remedy=remedy) if remedy and f is refusals[-1] else f for f in proposal.findings]
    why_not = replace(obstacles[0], message=f"even with --retarget, {obstacles[0].message}", chain=())
    findings = [replace(f, remedy=remedy) if f in refusals else f for f in proposal.findings]
    return [*findings, replace(why_not, remedy=None) if remedy else why_not]


def _try(wheel: Wheel, item: WheelInput, run: Run, errors: list[Finding] | None) -> tuple[list[str], list[Finding]]:
    """Propose, vendoring what is too old on the tag's systems. Return those libraries, and the errors that remain.

    `errors` are those of these very options, if they are known.
    """
    vendor: list[str] = []
    try:
        errors = errors or _errors(_with_runtimes(wheel, item, run).findings)
        while needed := [name for name in _too_old(errors, run.options) if name not in RUNTIMES]:
            vendor += needed
            run = run.with_options(vendor=(*run.options.vendor, *needed))
            errors = _errors(_with_runtimes(wheel, item, run).findings)
    except RefusedError as refusal:
        errors = _errors(refusal.findings)
    return vendor, errors


def _command(item: WheelInput, options: Options, plat: Tag | None, vendor: Sequence[str]) -> str:
    """Return the user's command line with --retarget, this tag and these libraries, or else just those options."""
    added = [] if options.retarget else ["--retarget"]
    added += ["--plat", str(plat)] if plat else []
    added += [word for name in vendor for word in ("--vendor", name)]
    if not item.command:
        return f"add {shlex.join(added)}"
    end = item.command.index("--") if "--" in item.command else len(item.command)
    words = list(item.command[:end])
    if plat:
        pairs = zip(["", *words], words, strict=False)
        words = [word for before, word in pairs if "--plat" not in (before, word.partition("=")[0])]
    return shlex.join(["wheelfix", *words, *added, *item.command[end:]])
