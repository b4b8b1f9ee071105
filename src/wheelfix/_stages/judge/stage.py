"""The judge stage of a repair: choose the tags and collect warnings."""

from dataclasses import replace
from typing import NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note
from wheelfix._model.options import Options
from wheelfix._platforms.tags import Tag, linux_tags
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.judge.hazards import judge_hazards, judge_instructions, refuse_unworkable_copies
from wheelfix._stages.judge.python_abi import corrected_name
from wheelfix._stages.judge.verdict import Verdict, judge, with_best_reachable_tag
from wheelfix._stages.resolve.target import Target
from wheelfix._stages.rewrite.dedupe import judge_copies
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.names import WheelName


class Tagging(NamedTuple):
    """The output's tags, or the reason why it cannot have those asked for."""

    #: The output's name.
    name: WheelName
    #: The verdict's findings, graded for the requested tags.
    evidence: list[Finding]
    #: The error for a requested tag that the wheel does not meet.
    refusal: Finding | None = None

    @property
    def findings(self) -> list[Finding]:
        return [self.refusal, *self.evidence] if self.refusal else self.evidence


class Judgement(NamedTuple):
    """The judge's conclusions about the output."""

    verdict: Verdict
    tagging: Tagging
    #: What is wrong with the interpreter and ABI tags or was corrected in them, and the libraries that are refused.
    findings: list[Finding]
    #: Warnings about what may go wrong on users' machines.
    hazards: list[Finding]


def judge_output(wheel: Contents, graph: Graph, target: Target, inspection: Inspection, options: Options) -> Judgement:
    """Choose the output's tags, and collect the warnings about its files."""
    name, corrections = corrected_name(wheel, graph)
    verdict = judge(graph, name, target, options)
    if target.wanted and not verdict.holds(target.wanted):
        verdict = with_best_reachable_tag(verdict, name, target, options)
    tagging = choose_tags(verdict, name, target, options)

    hazards = judge_hazards(graph, options.keep_name)
    processor = judge_instructions(graph, inspection.instructions, wheel.isa_level)
    if not options.disable_isa_ext_check:
        hazards += processor
    elif processor:
        verdict = verdict._replace(waived=verdict.waived._replace(disable_isa_ext_check=True))
    hazards += judge_copies(wheel, graph)
    hazards += inspection.stale_build_paths
    return Judgement(verdict, tagging, [*corrections, *refuse_unworkable_copies(graph, options.vendor)], hazards)


def choose_tags(verdict: Verdict, name: WheelName, target: Target, options: Options) -> Tagging:
    """Choose the platform tags that the wheel meets, or refuse one that the options demand and it does not meet."""
    wanted, best, findings = target.wanted, verdict.best, verdict.findings
    claimed = linux_tags(name.platforms)
    promised = claimed if options.no_update_tags else [wanted] if wanted else []
    if promised and not any(tag.libc for tag in promised) and not (wanted and wanted.libc):
        # linux_ARCH promises nothing, so nothing can make it false.
        findings = [replace(f, severity="warning") if f.severity == "error" else f for f in findings]
        return Tagging(name._replace(platforms=tuple(map(str, promised))), findings)
    if options.no_update_tags and not claimed:
        message = f"--no-update-tags would leave the tag {'.'.join(name.platforms)} on a wheel with binaries"
        findings.append(error(Code.FALSE_TAG, message, remedy="drop --no-update-tags"))
    demands = [(wanted, target.origin)] if wanted else []
    demands += [(tag, "--no-update-tags") for tag in sorted(claimed, key=str) if options.no_update_tags]
    for tag, origin in demands:
        if not verdict.holds(tag):
            return Tagging(name, findings + verdict.against(tag), _out_of_reach(name, tag, origin, best))
    if best is None or options.no_update_tags:
        return Tagging(name, findings)

    # A requested tag that lies between two known policies can hold and yet be older than the best known one.
    tags = [wanted or best]
    if not options.only_plat:
        tags += [best] if not wanted or best.minor < wanted.minor else []
        tags += [tag for tag in claimed if tag.libc and verdict.holds(tag)]
    if dropped := [str(tag) for tag in claimed if not verdict.holds(tag)]:
        findings.append(note(Code.FALSE_TAG_DROPPED, f"the input's tag {', '.join(dropped)} is false, and is dropped"))
    return Tagging(name._replace(platforms=tuple(sorted({text for tag in tags for text in tag.spellings}))), findings)


def _out_of_reach(name: WheelName, tag: Tag, origin: str, best: Tag | None) -> Finding:
    reach = f"the best it reaches is {best}" if best else "it reaches no portable tag"
    source = "" if origin == "--plat" else f" (from {origin})"
    return error(Code.TAG_OUT_OF_REACH, f"{name.distribution} cannot be {tag}{source}; {reach}")
