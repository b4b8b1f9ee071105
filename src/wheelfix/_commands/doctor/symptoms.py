"""Find what would stop the loader in a simulated process: a missing library, version or symbol."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._elf.facts import Elf
from wheelfix._elf.symbols import Import
from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.process import Dependency, Loaded, Process, lookup_scope
from wheelfix._loader.search import Hit
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tables import newest_version

_OLD_GLIBC = "glibc cannot be swapped: use a build for an older glibc, or lower one with `wheelfix repair --retarget`"


def missing_libraries(process: Process, root: Loaded, alternatives: Alternatives | None) -> Iterator[Finding]:
    """Yield an error for each library under `root` that is missing or cannot be loaded."""
    misses: defaultdict[tuple[str, str | None], list[Dependency]] = defaultdict(list)
    for file in lookup_scope(root):
        for link in file.links:
            if link.target is None and not link.optional:
                misses[link.name, link.problem].append(link)
    for (name, problem), links in misses.items():
        link, users = links[0], abbreviate([link.user.path for link in links])
        copies = alternatives.copies(link) if alternatives else []
        details = [_other(hit) for hit in copies]
        remedy = alternatives.how_to_take(copies[0], link) if alternatives and copies else None
        evidence = {"file": link.user.path, "library": name, "chain": link.user.chain}
        if problem and link.step:
            message = f"{name}, needed by {users}, cannot be loaded: {problem}"
            details.insert(0, f"chosen by {link.step}")
            remedy = remedy or "put the real library in that file's place"
            yield error("unusable-library", message, details=tuple(details), remedy=remedy, **evidence)
        else:
            details += [f"tried {step}" for step in process.search.tried(name, link.user.scope)]
            remedy = remedy or f"install the package that has {name}, or add its folder to LD_LIBRARY_PATH"
            message = f"{name} is missing; it is needed by {users}"
            yield error("missing-library", message, details=tuple(details), remedy=remedy, **evidence)


def _other(hit: Hit, verdict: str = "") -> str:
    how = "not searched" if hit.step.last_resort else "shadowed"
    return f"{how}: {hit.candidate.path} ({hit.step.reason}){verdict}"


class Binder:
    """Binds the symbols of the files that one load adds. `scope` is where they are looked up."""

    def __init__(
        self, process: Process, scope: Sequence[Loaded], alternatives: Alternatives, definitions: Definitions
    ) -> None:
        self._has_versions = process.search.libc.has_symbol_versions
        self._scope, self._alternatives, self._defines = scope, alternatives, definitions.defines
        self._all_libraries_found = all(link.target or link.optional for file in scope for link in file.links)

    def faults(self, file: Loaded) -> Iterator[Finding]:
        """Yield errors for the versions and symbols that a file needs and nothing defines."""
        links = {link.name: link for link in file.links if link.target}
        absent: defaultdict[str, list[str]] = defaultdict(list)
        for need in file.elf.version_needs if self._has_versions else ():
            target = links[need.library].target if need.library in links else None
            defined = target.elf.symbols.defined_versions.values() if target else ()
            # The loader lets a library that defines no version at all stand for any.
            if defined and need.version not in defined and not need.weak:
                absent[need.library].append(need.version)
        for library, versions in absent.items():
            yield self._missing_versions(links[library], versions)
        # While a library is missing, any unbound symbol may be its.
        if self._all_libraries_found:
            wanted = (s for s in file.elf.symbols.imports if not s.weak and s.version not in absent[s.library or ""])
            unbound = [s for s in wanted if not any(self._defines(other.elf, s) for other in self._scope)]
            yield from self._undefined(file, unbound)

    def _missing_versions(self, link: Dependency, versions: list[str]) -> Finding:
        file, target = link.user, link.target
        assert target is not None
        version = newest_version(versions)

        def has_them(elf: Elf) -> bool:
            return set(versions) <= set(elf.symbols.defined_versions.values())

        family_name = version.rpartition("_")[0]
        kin = [v for v in target.elf.symbols.defined_versions.values() if v.rpartition("_")[0] == family_name]
        details, remedy = self._better_copies(link, has_them, f"defines {version}")
        details[0] += f"; its newest is {newest_version(kin)}" if kin else ""
        symbols = {s.name for s in file.elf.symbols.imports if s.library == link.name and s.version in versions}
        listed = abbreviate([version, *sorted(set(versions) - {version})])
        return error(
            "missing-version", f"{file.path} needs {listed}, which {target.path} does not define", file=file.path,
            library=link.name, version=version, symbols=tuple(sorted(symbols)), chain=file.chain,
            details=tuple(details),
            remedy=remedy or f"install a {link.name} that has {version}, or rebuild the file against this one",
        )  # fmt: skip

    def _undefined(self, file: Loaded, symbols: list[Import]) -> Iterator[Finding]:
        """Attribute each undefined symbol to the library that its version names, or whose other copy has it."""
        links = [link for member in lookup_scope(file) for link in member.links if link.target] if symbols else []
        for link in links:
            if not symbols:
                return
            others = [] if is_libc(link.name) else [hit.candidate.elf for hit in self._alternatives.copies(link)]
            theirs = [
                symbol
                for symbol in symbols
                if (symbol.library == link.name and link.user is file)
                or (symbol.library is None and any(elf and self._defines(elf, symbol) for elf in others))
            ]
            if theirs:
                symbols = [symbol for symbol in symbols if symbol not in theirs]
                yield self._lacking(file, link, theirs)
        if symbols:
            remedy = "link it against the library that defines them, or rebuild it against the libraries here"
            if all(is_python_symbol(symbol.name) for symbol in symbols):
                remedy = "it was built for another Python: rebuild it, or name that interpreter with --python"
            names = tuple(sorted(symbol.name for symbol in symbols))
            message = f"{file.path} needs symbols that nothing defines"
            yield error("undefined-symbol", message, file=file.path, symbols=names, chain=file.chain, remedy=remedy)

    def _lacking(self, file: Loaded, link: Dependency, symbols: list[Import]) -> Finding:
        assert link.target is not None
        details, remedy = self._better_copies(
            link, lambda elf: all(self._defines(elf, s) for s in symbols), "defines them"
        )
        return error(
            "undefined-symbol", f"{file.path} needs symbols that {link.target.path} does not define", file=file.path,
            library=link.name, symbols=tuple(sorted(symbol.name for symbol in symbols)), chain=file.chain,
            details=tuple(details),
            remedy=remedy or f"install the {link.name} that it was built against, or rebuild it against this one",
        )  # fmt: skip

    def _better_copies(
        self, link: Dependency, is_suitable: Callable[[Elf], bool], virtue: str
    ) -> tuple[list[str], str | None]:
        """Describe the copy that was taken and those that would do, and say how to select one of them."""
        assert link.target is not None
        first = link.target.cause or link
        details = [f"taken: {link.target.path}, chosen by {first.step}"]
        if first is not link:
            details.append(f"it was already loaded, for {first.user.path}")
        if is_libc(link.name):
            return details, _OLD_GLIBC
        better = [
            hit for hit in self._alternatives.copies(link) if hit.candidate.elf and is_suitable(hit.candidate.elf)
        ]
        details += [_other(hit, f", which {virtue}") for hit in better]
        return details, self._alternatives.how_to_take(better[0], link) if better else None
