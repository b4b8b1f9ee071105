"""Add the lines that load providers' libraries from another site-packages, and say where that cannot be done."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from wheelfix._loader.graph import Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._stages.inspect.providers import SharingBinary, distinct
from wheelfix._stages.plan.placement import Relocation
from wheelfix._wheel.contents import Contents, is_extension
from wheelfix._wheel.places import Place
from wheelfix._wheel.provider_loading import lines_for_file, loader_package
from wheelfix._wheel.python_source import SourceEdits

#: The tags of the Pythons before 3.5, whose importlib cannot load an extension module for a package.
_OLD_PYTHON = re.compile(r"[a-z]+(?:2\d?|3[0-4])")
_ONE_FOLDER = "only where its provider is in the same site-packages"


def load_providers(
    wheel: Contents, graph: Graph, sharing: Sequence[SharingBinary], moved: Relocation, edits: SourceEdits
) -> tuple[dict[Place, bytes], list[Finding]]:
    """Add the lines to `edits`. Return the files to add for modules that have no Python file before them."""
    if sharing and not graph.libc.matches_sonames:
        reason = f"{graph.libc} does not reuse a library that was opened by its path"
        return {}, [_one_folder_note(sharing[0].binary.label, sharing[0].libraries[0].name, reason)]
    by_file: defaultdict[Place, list[SharingBinary]] = defaultdict(list)
    by_package: defaultdict[Place, list[SharingBinary]] = defaultdict(list)
    findings = list(_unmatched_sonames(graph))
    for item in sharing:
        for place in item.loaders:
            by_file[place].append(item)
        if package := _loader_package(wheel, item):
            by_package[package].append(item)
        elif not item.loaders:
            reason = "no Python file of the wheel is known to run before it"
            findings.append(_one_folder_note(item.binary.label, item.libraries[0].name, reason))
    changed = []
    for place, items in by_file.items():
        libraries = distinct([library for item in items for library in item.libraries])
        if source := items[0].loaders[place]:
            up = _way_up(place) if moved(place).scheme == "platlib" else None
            modules = sorted({name for item in items if (name := _import_name(item))})
            edits.prepend(place, source, lines_for_file(source.unused_prefix, up, libraries, modules))
            changed.append(str(place))
        else:
            message = f"this Python cannot parse {place} to edit it, so {libraries[0].name} is found {_ONE_FOLDER}"
            remedy = "run wheelfix with the Python that the wheel is for"
            findings.append(
                warning(Code.NO_FIXED_PATH, message, file=str(place), library=libraries[0].name, remedy=remedy)
            )
    added = {
        place: loader_package(_way_up(place), distinct([library for item in items for library in item.libraries]))
        for place, items in by_package.items()
    }
    if changed := [*changed, *map(str, added)]:
        message = f"lines in {abbreviate(changed)} find the shared libraries in any folder of sys.path"
        findings.append(note(Code.LIBRARY_SHARED, message, file=changed[0]))
    # Type checkers prefer the package too, so it gets the module's stub.
    stubs = {place._replace(path=f"{place.path}i"): items[0].type_stub for place, items in by_package.items()}
    taken = {place.path for place in wheel.members} if stubs else ()
    return added | {place: text for place, text in stubs.items() if text and place.path not in taken}, findings


def _loader_package(wheel: Contents, item: SharingBinary) -> Place | None:
    """Return the place of an __init__.py that can stand before a module, if it needs one."""
    name = _import_name(item) if item.is_imported_directly else None
    if name is None or any(map(_OLD_PYTHON.fullmatch, wheel.name.interpreters)):
        return None
    start = f"{name.replace('.', '/')}/__init__."
    # A stub, __init__.pyi, does not make a package.
    is_taken = any(place.path.startswith(start) and not place.path.endswith(".pyi") for place in wheel.members)
    return None if is_taken else Place("platlib", f"{start}py")


def _import_name(item: SharingBinary) -> str | None:
    place = item.binary.place
    if place is None or not is_extension(place, item.binary.elf):
        return None
    path = posixpath.join(posixpath.dirname(place.path), place.name.partition(".")[0])
    return path.removesuffix("/__init__").replace("/", ".")


def _way_up(place: Place) -> str:
    """Return the path from a file's folder to site-packages."""
    return "/".join([".."] * place.path.count("/")) or "."


def _unmatched_sonames(graph: Graph) -> Iterator[Finding]:
    """Report each library that the loader will not recognise once it is loaded."""
    dependents = {
        edge.library: binary.label
        for binary in reversed(graph.shipped())
        for edge in graph.edges[binary.key]
        if edge.provider and edge.provider.elf and edge.provider.elf.soname != edge.library
    }
    for name, label in dependents.items():
        yield _one_folder_note(label, name, "the library does not have that name as its SONAME")


def _one_folder_note(label: str, library: str, reason: str) -> Finding:
    message = f"{label} finds {library} {_ONE_FOLDER}: {reason}"
    remedy = "users who have it elsewhere add the library's folder to LD_LIBRARY_PATH"
    return note(Code.LIBRARY_SHARED, message, file=label, library=library, remedy=remedy)
