"""The rewrite stage: changes to the binaries themselves, made only on request. The judge sees just their outcome."""

from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._loader.graph import Graph, Rewrite
from wheelfix._model.findings import Finding, has_errors, warning
from wheelfix._platforms.libc import GLIBC
from wheelfix._stages.resolve.data.records import Data
from wheelfix._stages.resolve.target import Target
from wheelfix._stages.rewrite.compiler import Compiler
from wheelfix._stages.rewrite.dedupe import dedupe
from wheelfix._stages.rewrite.pending import PendingFiles, Stager
from wheelfix._stages.rewrite.redirect.steps import redirect
from wheelfix._stages.rewrite.retarget.steps import retarget
from wheelfix._stages.rewrite.runtimes import make_private
from wheelfix._wheel.wheel import Wheel


class RewriteOptions(NamedTuple):
    """The options that ask for rewrites."""

    retarget: bool = False
    clear_execstack: bool = False
    dedupe: bool = False
    keep_name: Sequence[str] = ()
    exclude: Sequence[str] = ()
    deny: Sequence[str] = ()


class Rewritten(NamedTuple):
    """The graph after the rewrites, and what to report about them."""

    graph: Graph
    findings: Sequence[Finding] = ()
    #: How the lowered files behave differently. The SBOM records these.
    differences: Sequence[str] = ()


def rewrite(
    graph: Graph, data: Data, wheel: Wheel, target: Target, options: RewriteOptions, stager: Stager, compiler: Compiler
) -> Rewritten:
    """Decide the changes, then write the files. After an error they are not to be shipped."""
    findings: list[Finding] = []
    if options.dedupe:
        # Only the copy that stays is worth rewriting.
        graph, findings = dedupe(graph, wheel)
    if data.needs_redirection:
        # This is carried out first, so that the redirector is then lowered like any other file.
        graph, redirecting = redirect(graph, data, wheel, stager, compiler)
        findings += redirecting
        if has_errors(findings):
            return Rewritten(graph, findings)
    pending = PendingFiles(graph)
    differences: list[str] = []
    if _vendors_a_runtime(graph):
        findings += make_private(pending, wheel.name.distribution, options.keep_name)
    if options.retarget and target.wanted:
        lowering, differences = retarget(pending, wheel, target.wanted, compiler, [*options.exclude, *options.deny])
        findings += lowering
    if not has_errors(findings):
        graph, staging = stager.stage(pending, wheel)
        findings += staging
    if has_errors(findings):
        findings = [finding for finding in findings if finding.severity == "error"]
    # This comes last: it only marks files, and a staged copy is read afresh.
    if options.clear_execstack:
        graph, cleared = _clear_execstack(graph)
        findings += cleared
    return Rewritten(graph, findings, differences)


def _vendors_a_runtime(graph: Graph) -> bool:
    copies = (binary for binary in graph.binaries.values() if binary.path)
    return graph.libc is GLIBC and any(copy.elf.soname in ("libstdc++.so.6", "libgcc_s.so.1") for copy in copies)


def _clear_execstack(graph: Graph) -> tuple[Graph, list[Finding]]:
    """Mark the libraries that are to lose their executable stack. The flag changes with the file's other edits."""
    cleared, findings = [], []
    for binary in graph.shipped():
        if binary.elf.executable_stack and not binary.elf.is_program:
            elf = binary.elf._replace(executable_stack=False)
            cleared.append(binary._replace(elf=elf, rewrites=(*binary.rewrites, Rewrite.CLEAR_EXECSTACK)))
            message = (
                f"{binary.label} loses its executable stack; it will crash if code does run there, "
                "as with GCC's nested functions"
            )
            findings.append(warning("executable-stack-cleared", message, file=binary.label, remedy="run its tests"))
    return graph.replaced(cleared, {}), findings
