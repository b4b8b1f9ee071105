"""Changes to the binaries themselves, made only on request. The judge sees just their outcome."""

from wheelfix._loader.graph import Graph
from wheelfix._model.findings import Finding, warning
from wheelfix._runtime.run import Run
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.wheel import Wheel


def rewrite(graph: Graph, wheel: Wheel, target: Target, run: Run) -> tuple[Graph, list[Finding]]:
    findings: list[Finding] = []
    if run.options.retarget or _vendors_a_runtime(graph):
        from wheelfix._stages.rewrite.retarget.steps import rewrite_tables

        graph, findings = rewrite_tables(graph, wheel, target.wanted if run.options.retarget else None, run)
    # This comes last: it only marks files, and a staged copy is read afresh.
    if run.options.clear_execstack:
        graph = _clear_execstack(graph, findings)
    return graph, findings


def _vendors_a_runtime(graph: Graph) -> bool:
    copies = (binary for binary in graph.binaries.values() if binary.path)
    return graph.libc == "glibc" and any(copy.elf.soname in ("libstdc++.so.6", "libgcc_s.so.1") for copy in copies)


def _clear_execstack(graph: Graph, findings: list[Finding]) -> Graph:
    """The flag itself changes later, with the file's other edits, and is read back with them."""
    cleared = [
        binary._replace(elf=binary.elf._replace(executable_stack=False), rewrites=(*binary.rewrites, "clear-execstack"))
        for binary in graph.shipped()
        if binary.elf.executable_stack and not binary.elf.is_program
    ]
    for binary in cleared:
        message = (
            f"{binary.label} loses its executable stack; it will crash if code does run there, "
            "as with GCC's nested functions"
        )
        findings.append(warning("executable-stack-cleared", message, file=binary.label, remedy="run its tests"))
    return graph.replaced(cleared, {})
