"""Turn the stages' results into what `repair` and `show` report."""

from collections.abc import Iterable
from dataclasses import replace

from wheelfix._loader.graph import DataFile, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, has_errors, note
from wheelfix._model.results import AddedFile, Library
from wheelfix._provenance.licences import LicenceTexts
from wheelfix._retarget.hint import hint
from wheelfix._stages.judge.stage import Tagging
from wheelfix._stages.judge.verdict import Verdict
from wheelfix._stages.plan.edits import PlacedBinary
from wheelfix._stages.plan.manifest import Manifest
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.places import Place


def explain_tagging(tagging: Tagging, verdict: Verdict, target: Target, retarget: bool, refused: bool) -> list[Finding]:
    """Choose which of the judge's findings to report. `refused` tells whether an earlier stage has an error."""
    if retarget and refused:
        # --retarget did not run, so a list of every symbol version that is too new would bury the real errors.
        unmet = (need for need in verdict.needs if need.minor is None and not need.version)
        return [*verdict.faults, *verdict.explain(unmet, "error")]
    findings = tagging.findings
    if retarget or refused or not has_errors(findings):
        return findings
    wanted = target.wanted
    missed = wanted if wanted and wanted.libc and any(need.blocks(wanted.minor) for need in verdict.needs) else None
    advice = hint(verdict, missed)
    if advice and missed and tagging.refusal:
        return [replace(tagging.refusal, remedy=advice), *tagging.evidence]
    return [*findings, note(Code.RETARGET_HINT, advice)] if advice else findings


def vendored_libraries(graph: Graph) -> tuple[Library, ...]:
    """List the vendored libraries, direct dependencies first."""
    chains = graph.chains()
    shipped = graph.shipped()
    edges = [*graph.included, *(edge for binary in shipped for edge in graph.edges[binary.key])]
    rules = {edge.target: edge.step.reason for edge in reversed(edges) if edge.step and edge.target}
    rules = dict.fromkeys(graph.plugins, "opened at run time") | rules
    return tuple(
        Library(
            name=binary.label,
            source=binary.host_path or "wheelfix",
            rule=rules.get(binary.key, "--retarget"),
            size=binary.elf.size,
            chain=(*chains(binary.key)[:-1], binary.label),
        )
        for binary in shipped
        if binary.path
    )


def added_files(wheel: Contents, manifest: Manifest, licences: Iterable[LicenceTexts]) -> tuple[AddedFile, ...]:
    """List each file that the input does not have. The list comes from the manifest, so none can be missed."""
    texts = {text.content: text.source for found in licences for text in (*found.own, *found.common)}
    added = []
    for place, entry in manifest.entries.items():
        file = entry.source
        if isinstance(file, PlacedBinary) and file.vendored:
            source = file.binary.host_path or (file.binary.label if file.binary.place else None)
        elif isinstance(file, DataFile):
            source = file.source
        elif isinstance(file, bytes) and not _is_in_input(place, wheel):
            source = texts.get(file)
        else:
            continue
        added.append(AddedFile(name=name_of(place, manifest.name.stem, manifest.root), source=source or "wheelfix"))
    return tuple(added)


def _is_in_input(place: Place, wheel: Contents) -> bool:
    """Tell whether the input has this file, there or in purelib, from which a repair may have moved it."""
    return place in wheel.members or (place.in_site_packages and Place("purelib", place.path) in wheel.members)
