"""What is wrong with a shipped file whatever the tag: it would not load, or not everywhere."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from wheelfix._elf.arch import ARCHES
from wheelfix._loader.graph import HELD, Binary, Edge, Graph, Kind
from wheelfix._model.findings import Finding, error, some, warning
from wheelfix._model.options import Options
from wheelfix._model.record import replace
from wheelfix._wheel.names import WheelName

Chains = Callable[[str], tuple[str, ...]]
_MISSING = "give its folder with --lib-dir, or leave it out with --exclude if users have it"


def load_faults(graph: Graph, chains: Chains, remedy_for: Callable[[str], str | None]) -> Iterator[Finding]:
    """Libraries that are missing, or that lack a version which their user needs."""
    misses: defaultdict[tuple[str, str | None], list[tuple[Binary, Edge]]] = defaultdict(list)
    for binary in graph.shipped():
        for edge in graph.edges[binary.key]:
            if edge.kind is Kind.MISSING and not edge.optional:
                misses[edge.name, edge.problem].append((binary, edge))
        yield from _absent_versions(graph, binary, chains)
    for (name, problem), users in misses.items():
        binary, edge = users[0]
        needers = some(list(dict.fromkeys(user.label for user, _ in users)))
        evidence = {"file": binary.label, "library": name, "chain": chains(binary.key)}
        if edge.step == HELD:
            remedy = "give the file an $ORIGIN search path to the right copy, or drop the others"
            message = f"{name}, needed by {needers}, is out of its reach, and {problem}"
            yield error("ambiguous-library", message, remedy=remedy, **evidence)
        elif problem:
            remedy = "remove that file, or give the real library's folder with --lib-dir"
            message = f"{name}, needed by {needers}, cannot be loaded: {problem}"
            yield error("unusable-library", message, remedy=remedy, **evidence)
        else:
            tried = tuple(f"tried {step}" for step in dict.fromkeys(s for _, e in users for s in e.tried))
            message = f"{name} is missing; it is needed by {needers}"
            yield error("missing-library", message, details=tried, remedy=remedy_for(name) or _MISSING, **evidence)
    for edge in graph.included:
        if edge.kind is Kind.MISSING:
            yield error("unusable-library", f"{edge.name} cannot be included: {edge.problem}", library=edge.name)


def _absent_versions(graph: Graph, binary: Binary, chains: Chains) -> Iterator[Finding]:
    targets = {edge.name: graph.binaries[edge.target] for edge in graph.edges[binary.key] if edge.target}
    for need in binary.elf.version_needs if graph.libc == "glibc" else ():
        library = targets.get(need.library)
        defined = library.elf.symbols.defined_versions if library else None
        # The loader lets a library that defines no version at all stand for any.
        if library and defined and not need.weak and need.version not in defined.values():
            imports = binary.elf.symbols.imports
            yield error(
                "missing-version",
                f"{binary.label} needs {need.version}, which {library.path or library.label} does not define",
                file=binary.label,
                library=need.library,
                version=need.version,
                symbols=tuple(s.name for s in imports if (s.library, s.version) == need[:2]),
                chain=chains(binary.key),
                remedy="use the copy that it was built against; --lib-dir names its folder",
            )


def file_faults(graph: Graph, name: WheelName, options: Options, chains: Chains) -> Iterator[Finding]:
    """What makes every portable tag false, and what merely narrows one."""
    page, unaligned = ARCHES[graph.arch].largest_page, []
    for binary in graph.shipped():
        elf, label = binary.elf, binary.label
        found = list(_python_faults(binary, name))
        if elf.executable_stack and graph.libc == "glibc":
            found.append(_executable_stack(binary, options))
        if elf.isa_level > 1:
            message = f"{label} is marked as needing x86-64-v{elf.isa_level}, and will not load on older CPUs"
            if options.disable_isa_ext_check:
                found.append(warning("isa-level-waived", message, file=label))
            else:
                remedy = "rebuild it with -march=x86-64, or accept that with --disable-isa-ext-check"
                found.append(error("isa-level", message, file=label, remedy=remedy))
        yield from (replace(finding, chain=chains(binary.key)) for finding in found)
        if elf.alignment < page:
            unaligned.append(label)
    if unaligned:
        message = f"a kernel with {page >> 10} KB pages cannot load {some(unaligned)}"
        remedy = f"link with -Wl,-z,max-page-size={page}"
        yield warning("page-alignment", message, file=unaligned[0], remedy=remedy)


def _executable_stack(binary: Binary, options: Options) -> Finding:
    label = binary.label
    if binary.elf.is_program:
        message = f"the program {label} asks for an executable stack, which hardened systems deny"
        return warning("executable-stack-program", message, file=label, remedy="link with -Wl,-z,noexecstack")
    message = f"{label} asks for an executable stack, so glibc 2.41 and later will not dlopen it"
    if options.allow_execstack:
        return warning("executable-stack-waived", message, file=label)
    remedy = (
        "link with -Wl,-z,noexecstack; or pass --clear-execstack if no code runs on its stack, "
        "or --allow-execstack to ship it as it is"
    )
    return error("executable-stack", message, file=label, remedy=remedy)


def _python_faults(binary: Binary, name: WheelName) -> Iterator[Finding]:
    label = binary.label
    symbols = [s.name for s in binary.elf.symbols.imports if s.name.startswith(("PyUnicodeUCS", "PyFPE_"))]
    if fpe := tuple(symbol for symbol in symbols if symbol.startswith("PyFPE_")):
        message = f"{label} needs a Python built --with-fpectl, which most are not"
        yield error("python-fpe", message, file=label, symbols=fpe, remedy="rebuild it with another Python")
    for width, is_wide in (("UCS2", False), ("UCS4", True)):
        used = tuple(symbol for symbol in symbols if symbol.startswith(f"PyUnicode{width}_"))
        if used and not all(abi.startswith("cp") and abi.endswith("u") == is_wide for abi in name.abis):
            message = f"{label} needs a {width} Python, which the ABI tag {'.'.join(name.abis)} does not ensure"
            remedy = "build the wheel with the Python that its tag names"
            yield error("unicode-width", message, file=label, symbols=used, remedy=remedy)
