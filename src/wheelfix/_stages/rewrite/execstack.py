"""--clear-execstack: drop the executable flag from libraries' PT_GNU_STACK."""

from wheelfix._loader.graph import Graph, Rewrite
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning


def clear_execstack(graph: Graph) -> tuple[Graph, list[Finding]]:
    """Mark the libraries that are to lose their executable stack. The flag itself changes when they are patched."""
    cleared, findings = [], []
    for binary in graph.shipped():
        if binary.elf.executable_stack and not binary.elf.is_program:
            elf = binary.elf._replace(executable_stack=False)
            cleared.append(binary._replace(elf=elf, rewrites=(*binary.rewrites, Rewrite.CLEAR_EXECSTACK)))
            message = (
                f"{binary.label} loses its executable stack; it will crash if code does run there, "
                "as with GCC's nested functions"
            )
            findings.append(warning(Code.EXECUTABLE_STACK_CLEARED, message, file=binary.label, remedy="run its tests"))
    return graph.replaced(cleared, {}), findings
