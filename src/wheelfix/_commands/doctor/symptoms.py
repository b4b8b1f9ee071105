"""Find the libraries, symbol versions and symbols that a simulated process lacks."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._elf.facts import Elf
from wheelfix._elf.symbols import Import
from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.process import Dependency, Loaded, Process, lookup_scope
from wheelfix._loader.search import SearchResult
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import is_hashed, is_libc
from wheelfix._platforms.tables import newest_version

_OLD_GLIBC_REMEDY = (
    "glibc cannot be swapped: use a build for an older glibc, or lower one with `wheelfix repair --retarget`"
)


def missing_libraries(process: Process, start: Loaded, alternatives: Alternatives | None) -> Iterator[Finding]:
    """Yield an error for each direct or indirect dependency of `start` that is missing or cannot be loaded."""
    misses: defaultdict[tuple[str, str | None], list[Dependency]] = defaultdict(list)
    for file in lookup_scope(start):
        for needed in file.needed:
            if needed.target is None and not needed.optional:
                misses[needed.name, needed.problem].append(needed)
    for (name, problem), dependencies in misses.items():
        needed, dependents = dependencies[0], abbreviate([needed.dependent.path for needed in dependencies])
        copies = alternatives.copies(needed) if alternatives else []
        details = [_describe_copy(hit) for hit in copies]
        remedy = alternatives.how_to_select(copies[0], needed) if alternatives and copies else None
        evidence = {"file": needed.dependent.path, "library": name, "chain": needed.dependent.chain}
        if problem and needed.step:
            message = f"{name}, needed by {dependents}, cannot be loaded: {problem}"
            details.insert(0, f"chosen by {needed.step}")
            remedy = remedy or "put the real library in that file's place"
            yield error(Code.UNUSABLE_LIBRARY, message, details=tuple(details), remedy=remedy, **evidence)
        else:
            details += [f"tried {step}" for step in process.search.tried(name, needed.dependent.scope)]
            if is_hashed(name):
                # Only a repair gives such a name, so no system package has it.
                remedy = remedy or f"reinstall the wheel that vendors {name}"
            remedy = remedy or f"install the package that has {name}, or add its folder to LD_LIBRARY_PATH"
            message = f"{name} is missing; it is needed by {dependents}"
            yield error(Code.MISSING_LIBRARY, message, details=tuple(details), remedy=remedy, **evidence)


class Binder:
    """Binds the symbols of the files that one load adds. `scope` is where they are looked up."""

    def __init__(
        self, process: Process, scope: Sequence[Loaded], alternatives: Alternatives, definitions: Definitions
    ) -> None:
        self._has_versions = process.search.libc.has_symbol_versions
        self._scope, self._alternatives, self._defines = scope, alternatives, definitions.defines
        self._all_libraries_found = all(needed.target or needed.optional for file in scope for needed in file.needed)

    def faults(self, file: Loaded) -> Iterator[Finding]:
        """Yield errors for the versions and symbols that a file needs and nothing defines."""
        dependencies = {needed.name: needed for needed in file.needed if needed.target}
        absent: defaultdict[str, list[str]] = defaultdict(list)
        for need in file.elf.version_needs if self._has_versions else ():
            target = dependencies[need.library].target if need.library in dependencies else None
            defined = target.elf.symbols.defined_versions.values() if target else ()
            # The loader accepts a library without version definitions for any version.
            if defined and need.version not in defined and not need.weak:
                absent[need.library].append(need.version)
        for library, versions in absent.items():
            yield self._missing_versions(dependencies[library], versions)
        # While a library is missing, any unbound symbol may belong to it.
        if self._all_libraries_found:
            wanted = (s for s in file.elf.symbols.imports if not s.weak and s.version not in absent[s.library or ""])
            unbound = [s for s in wanted if not any(self._defines(other.elf, s) for other in self._scope)]
            yield from self._undefined(file, unbound)

    def _missing_versions(self, needed: Dependency, versions: list[str]) -> Finding:
        file, target = needed.dependent, needed.target
        assert target is not None
        version = newest_version(versions)

        def has_them(elf: Elf) -> bool:
            return set(versions) <= set(elf.symbols.defined_versions.values())

        family_name = version.rpartition("_")[0]
        same_family = [v for v in target.elf.symbols.defined_versions.values() if v.rpartition("_")[0] == family_name]
        details, remedy = self._better_copies(needed, has_them, f"defines {version}")
        details[0] += f"; its newest is {newest_version(same_family)}" if same_family else ""
        symbols = {s.name for s in file.elf.symbols.imports if s.library == needed.name and s.version in versions}
        listed = abbreviate([version, *sorted(set(versions) - {version})])
        return error(
            Code.MISSING_VERSION,
            f"{file.path} needs {listed}, which {target.path} does not define",
            file=file.path,
            library=needed.name,
            version=version,
            symbols=tuple(sorted(symbols)),
            chain=file.chain,
            details=tuple(details),
            remedy=remedy or f"install a {needed.name} that has {version}, or rebuild the file against this one",
        )

    def _undefined(self, file: Loaded, symbols: list[Import]) -> Iterator[Finding]:
        """Attribute each undefined symbol to the library that its version names, or whose other copy has it."""
        dependencies = (
            [needed for member in lookup_scope(file) for needed in member.needed if needed.target] if symbols else []
        )
        for needed in dependencies:
            if not symbols:
                return
            others = [] if is_libc(needed.name) else [hit.candidate.elf for hit in self._alternatives.copies(needed)]
            theirs = [
                symbol
                for symbol in symbols
                if (symbol.library == needed.name and needed.dependent is file)
                or (symbol.library is None and any(elf and self._defines(elf, symbol) for elf in others))
            ]
            if theirs:
                symbols = [symbol for symbol in symbols if symbol not in theirs]
                yield self._lacking(file, needed, theirs)
        if symbols:
            remedy = "link it against the library that defines them, or rebuild it against the libraries here"
            if all(is_python_symbol(symbol.name) for symbol in symbols):
                remedy = "it was built for another Python: rebuild it, or name that interpreter with --python"
            names = tuple(sorted(symbol.name for symbol in symbols))
            message = f"{file.path} needs symbols that nothing defines"
            yield error(Code.UNDEFINED_SYMBOL, message, file=file.path, symbols=names, chain=file.chain, remedy=remedy)

    def _lacking(self, file: Loaded, needed: Dependency, symbols: list[Import]) -> Finding:
        assert needed.target is not None
        details, remedy = self._better_copies(
            needed, lambda elf: all(self._defines(elf, s) for s in symbols), "defines them"
        )
        return error(
            Code.UNDEFINED_SYMBOL,
            f"{file.path} needs symbols that {needed.target.path} does not define",
            file=file.path,
            library=needed.name,
            symbols=tuple(sorted(symbol.name for symbol in symbols)),
            chain=file.chain,
            details=tuple(details),
            remedy=remedy or f"install the {needed.name} that it was built against, or rebuild it against this one",
        )

    def _better_copies(
        self, needed: Dependency, is_suitable: Callable[[Elf], bool], advantage: str
    ) -> tuple[list[str], str | None]:
        """Describe the copy that was taken and those that would do, and say how to select one of them."""
        assert needed.target is not None
        first = needed.target.cause or needed
        details = [f"taken: {needed.target.path}, chosen by {first.step}"]
        if first is not needed:
            details.append(f"it was already loaded, for {first.dependent.path}")
        if is_libc(needed.name):
            return details, _OLD_GLIBC_REMEDY
        better = [
            hit for hit in self._alternatives.copies(needed) if hit.candidate.elf and is_suitable(hit.candidate.elf)
        ]
        details += [_describe_copy(hit, f", which {advantage}") for hit in better]
        return details, self._alternatives.how_to_select(better[0], needed) if better else None


def _describe_copy(hit: SearchResult, verdict: str = "") -> str:
    how = "not searched" if hit.step.last_resort else "shadowed"
    return f"{how}: {hit.candidate.path} ({hit.step.reason}){verdict}"
