"""Choose the names that stay public although their library is private, and the version that each name's users get."""

from collections.abc import Collection, Iterator, Sequence

from wheelfix._elf.symbols import STB_GLOBAL, STB_GNU_UNIQUE
from wheelfix._loader.definitions import is_python_symbol
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.symbols import system_symbols
from wheelfix._private_symbols.survey import DefinedSymbol, Survey

#: How the name of each private version starts.
VERSION_PREFIX = "WHEELFIX_"
#: Any process may hold these, whether or not the wheel links them.
_RUNTIMES = ("libc.so.6", "libstdc++.so.6", "libgcc_s.so.1")
MADE_BY_LINKERS = {
    "_init", "_fini", "_end", "__end__", "_edata", "_etext", "__bss_start", "__bss_start__", "__bss_end__",
    "_bss_end__",
}  # fmt: skip
#: How the mangled name of a variable in namespace std starts, also where it is local to a function.
_STANDARD_LIBRARY = ("_ZSt", "_ZNSt", "_ZZSt", "_ZZNSt", "_ZZNKSt")
_GUARD = "_ZGV"
#: The number of a file's first version, which glibc prefers for an unversioned reference.
_OLDEST_VERSION = 2


def is_runtime(library: str) -> bool:
    return library in _RUNTIMES or is_libc(library)


def always_public(survey: Survey) -> set[str]:
    """Collect the names that the wheel shares with the rest of the process, or that no one version can stand for."""
    graph, definitions = survey.graph, survey.definitions
    names = {*MADE_BY_LINKERS, *filter(is_python_symbol, survey.defined), *_shared_with_outside(survey)}
    for library in _RUNTIMES:
        names |= survey.defined & system_symbols(graph.libc, graph.arch, library)
    for binary in survey.shipped:
        # A linker defines a symbol with the name of each version.
        names.update(binary.elf.symbols.defined_versions.values())
    for name, _, version, _ in set().union(*survey.imports.values()):
        if version is None:
            is_lost = taken_by_unversioned(definitions[name]) is None
        else:
            # An unversioned definition answers a reference of any version.
            versions = {one.version for one in definitions[name]}
            is_lost = None in versions and version not in versions
        if is_lost:
            names.add(name)
    for name in definitions.repeated:
        found = definitions[name]
        if any(one.version is None for one in found) and taken_by_unversioned(found) is None:
            names.add(name)
    return names


def taken_by_unversioned(found: Sequence[DefinedSymbol]) -> DefinedSymbol | None:
    """Return the definition whose version an unversioned symbol of this name gets, if one fits in every case."""
    if len(found) == 1 and found[0].is_default:
        return found[0]
    versioned = [one for one in found if one.version]
    if len({one.version for one in versioned}) <= 1 and all(one.is_default for one in found):
        return (versioned or found)[0]
    if len(versioned) < len(found) or len({one.key for one in found}) > 1:
        return None
    oldest = (one for one in found if one.number & 0x7FFF == _OLDEST_VERSION)
    return next(oldest, None) or next((one for one in found if one.is_default), None)


def _shared_with_outside(survey: Survey) -> Iterator[str]:
    """Yield the names for which a library outside the wheel may serve the wheel's files, or the other way round."""
    graph, definitions = survey.graph, survey.definitions
    defined = {name for pair in survey.outside_edges() for name in survey.defined_outside(*pair) or ()}
    # C++ code relies on one instance of each type and inline variable, and the wheel's own file overrides on purpose.
    yield from (
        name for name in defined if any(_is_vague(name, one) or one.key in graph.own for one in definitions[name])
    )
    unknown = {binary.key for binary in survey.shipped if survey.needs_unknown(binary.key)}
    for binary in survey.shipped if unknown else ():
        if not unknown.isdisjoint(graph.reach([binary.key])):
            yield from (n for n in survey.names[binary.key] if any(_is_vague(n, one) for one in definitions[n]))
    for scope in survey.scopes if defined else ():
        loaded, earlier, seen = set(scope), {scope[0]}, set()
        for binary, edge in ((graph.binaries[key], edge) for key in scope for edge in graph.edges[key]):
            if edge.target:
                earlier.add(edge.target)
            elif edge.library not in seen:
                seen.add(edge.library)
                for name in survey.defined_outside(binary, edge) or ():
                    definers = {one.key for one in definitions[name]}
                    if definers.isdisjoint(earlier) and not definers.isdisjoint(loaded):
                        yield name


def _is_vague(name: str, definition: DefinedSymbol) -> bool:
    """Tell whether a definition is C++ code or data that any file which uses it may also define."""
    return definition.binding != STB_GLOBAL and name.startswith("_Z")


def home_of_unique(survey: Survey, name: str, private: Collection[str]) -> str | None:
    """Return the library whose instance of an STB_GNU_UNIQUE variable can serve the whole wheel, if there is one.

    glibc joins such symbols by their name alone, so a private one must become an ordinary symbol. The wheel's files
    still share it if all that define it link one library that does, and give up their own instances. The search order
    is no substitute: ctypes may open any library first, and one that is linked with -Bsymbolic prefers its own.
    """
    graph = survey.graph
    # A program comes first in every search, and addresses its own instance directly.
    found = [one for one in survey.definitions[name] if not graph.binaries[one.key].elf.is_program]
    if name.startswith(_STANDARD_LIBRARY) or any(one.binding != STB_GNU_UNIQUE for one in found):
        return None
    if len({one.version for one in found if one.version}) > 1:
        return None
    definers = [one.key for one in found]
    for home in (key for key in definers if key in private):
        if all(key == home or any(edge.target == home for edge in graph.edges[key]) for key in definers):
            return home
    return None


def split_from_guard(survey: Survey, names: set[str]) -> Iterator[str]:
    """Yield each variable of these whose guard is not, and the reverse. Such a variable may never be initialised."""
    for guard in (name for name in survey.defined if name.startswith(_GUARD)):
        variable = "_Z" + guard.removeprefix(_GUARD)
        if variable in survey.defined and (guard in names) != (variable in names):
            yield from (guard, variable)
