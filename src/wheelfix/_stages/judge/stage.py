"""The judge stage of a repair: the output's name, and all that is to be said against it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding
from wheelfix._stages.judge.copies import judge_copies
from wheelfix._stages.judge.faults import Waivers
from wheelfix._stages.judge.hazards import judge_hazards
from wheelfix._stages.judge.interpreter import corrected_name
from wheelfix._stages.judge.processor import judge_instructions
from wheelfix._stages.judge.tagging import Tagging, TagOptions, choose_tags
from wheelfix._stages.judge.verdict import Verdict, judge, with_best_in_reach
from wheelfix._stages.resolve.data.records import Resource
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.contents import Contents

if TYPE_CHECKING:
    from wheelfix._stages.inspect.disassembly import Instructions


class JudgeOptions(NamedTuple):
    """The options that affect the output's tags and warnings."""

    only_plat: bool = False
    no_update_tags: bool = False
    allow_execstack: bool = False
    disable_isa_ext_check: bool = False
    vendor: Sequence[str] = ()
    keep_name: Sequence[str] = ()


class Judgement(NamedTuple):
    """The judge's conclusions about the output."""

    verdict: Verdict
    tagging: Tagging
    #: What is wrong with the interpreter and ABI tags, or was corrected in them.
    corrections: list[Finding]
    #: Warnings about what may go wrong on users' machines.
    hazards: list[Finding]


def judge_output(
    wheel: Contents,
    graph: Graph,
    target: Target,
    instructions: Mapping[str, "Instructions | None"],
    unshipped: Sequence[Resource],
    options: JudgeOptions,
) -> Judgement:
    """Choose the tags that are true of the shipped files, and warn of their hazards."""
    name, corrections = corrected_name(wheel, graph)
    verdict = judge(graph, name, target, Waivers(options.allow_execstack, options.disable_isa_ext_check))
    if target.wanted and not verdict.holds(target.wanted):
        verdict = with_best_in_reach(verdict, name, target, options.vendor)
    tagging = choose_tags(verdict, name, target, TagOptions(options.only_plat, options.no_update_tags))

    hazards = judge_hazards(graph, unshipped, options.keep_name)
    processor = judge_instructions(graph, instructions, wheel.isa_level)
    if not options.disable_isa_ext_check:
        hazards += processor
    elif processor:
        verdict = verdict._replace(waived=verdict.waived._replace(disable_isa_ext_check=True))
    hazards += judge_copies(wheel, graph)
    return Judgement(verdict, tagging, corrections, hazards)
