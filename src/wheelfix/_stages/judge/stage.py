"""The judge stage of a repair: choose the tags and collect warnings."""

from typing import NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding
from wheelfix._model.options import Options
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.judge.hazards import judge_hazards
from wheelfix._stages.judge.interpreter import corrected_name
from wheelfix._stages.judge.processor import judge_instructions
from wheelfix._stages.judge.tagging import Tagging, choose_tags
from wheelfix._stages.judge.verdict import Verdict, judge, with_best_in_reach
from wheelfix._stages.resolve.target import Target
from wheelfix._stages.rewrite.dedupe import judge_copies
from wheelfix._wheel.contents import Contents


class Judgement(NamedTuple):
    """The judge's conclusions about the output."""

    verdict: Verdict
    tagging: Tagging
    #: What is wrong with the interpreter and ABI tags, or was corrected in them.
    corrections: list[Finding]
    #: Warnings about what may go wrong on users' machines.
    hazards: list[Finding]


def judge_output(wheel: Contents, graph: Graph, target: Target, inspection: Inspection, options: Options) -> Judgement:
    """Choose the tags that are true of the shipped files, and warn of their hazards."""
    name, corrections = corrected_name(wheel, graph)
    verdict = judge(graph, name, target, options)
    if target.wanted and not verdict.holds(target.wanted):
        verdict = with_best_in_reach(verdict, name, target, options)
    tagging = choose_tags(verdict, name, target, options)

    hazards = judge_hazards(graph, options.keep_name)
    processor = judge_instructions(graph, inspection.instructions, wheel.isa_level)
    if not options.disable_isa_ext_check:
        hazards += processor
    elif processor:
        verdict = verdict._replace(waived=verdict.waived._replace(disable_isa_ext_check=True))
    hazards += judge_copies(wheel, graph)
    return Judgement(verdict, tagging, corrections, hazards)
