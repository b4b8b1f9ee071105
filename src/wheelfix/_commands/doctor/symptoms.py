"""Find what would stop the loader in a simulated process: a library, version, symbol, processor or kernel."""

import os
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from wheelfix._commands.doctor.alternatives import Alternatives
from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf
from wheelfix._elf.symbols import Import
from wheelfix._loader.definitions import Definitions, is_python_symbol
from wheelfix._loader.process import Dependency, Loaded, Process, lookup_scope
from wheelfix._loader.rejections import Rejection, dlopen_rejections, file_rejections
from wheelfix._loader.search import SearchResult
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import MUSL
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tables import glibc_minor, newest_version

_OLD_GLIBC = "glibc cannot be swapped: use a build for an older glibc, or lower one with `wheelfix repair --retarget`"


def missing_libraries(process: Process, root: Loaded, alternatives: Alternatives | None) -> Iterator[Finding]:
    """Yield an error for each library under `root` that is missing or cannot be loaded."""
    misses: defaultdict[tuple[str, str | None], list[Dependency]] = defaultdict(list)
    for file in lookup_scope(root):
        for link in file.needed:
            if link.target is None and not link.optional:
                misses[link.name, link.problem].append(link)
    for (name, problem), links in misses.items():
        link, dependents = links[0], abbreviate([link.dependent.path for link in links])
        copies = alternatives.copies(link) if alternatives else []
        details = [_other(hit) for hit in copies]
        remedy = alternatives.how_to_take(copies[0], link) if alternatives and copies else None
        evidence = {"file": link.dependent.path, "library": name, "chain": link.dependent.chain}
        if problem and link.step:
            message = f"{name}, needed by {dependents}, cannot be loaded: {problem}"
            details.insert(0, f"chosen by {link.step}")
            remedy = remedy or "put the real library in that file's place"
            yield error(Code.UNUSABLE_LIBRARY, message, details=tuple(details), remedy=remedy, **evidence)
        else:
            details += [f"tried {step}" for step in process.search.tried(name, link.dependent.scope)]
            remedy = remedy or f"install the package that has {name}, or add its folder to LD_LIBRARY_PATH"
            message = f"{name} is missing; it is needed by {dependents}"
            yield error(Code.MISSING_LIBRARY, message, details=tuple(details), remedy=remedy, **evidence)


def _other(hit: SearchResult, verdict: str = "") -> str:
    how = "not searched" if hit.step.last_resort else "shadowed"
    return f"{how}: {hit.candidate.path} ({hit.step.reason}){verdict}"


class Binder:
    """Binds the symbols of the files that one load adds. `scope` is where they are looked up."""

    def __init__(
        self, process: Process, scope: Sequence[Loaded], alternatives: Alternatives, definitions: Definitions
    ) -> None:
        self._has_versions = process.search.libc.has_symbol_versions
        self._scope, self._alternatives, self._defines = scope, alternatives, definitions.defines
        self._all_libraries_found = all(link.target or link.optional for file in scope for link in file.needed)

    def faults(self, file: Loaded) -> Iterator[Finding]:
        """Yield errors for the versions and symbols that a file needs and nothing defines."""
        links = {link.name: link for link in file.needed if link.target}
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
        file, target = link.dependent, link.target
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
            Code.MISSING_VERSION, f"{file.path} needs {listed}, which {target.path} does not define", file=file.path,
            library=link.name, version=version, symbols=tuple(sorted(symbols)), chain=file.chain,
            details=tuple(details),
            remedy=remedy or f"install a {link.name} that has {version}, or rebuild the file against this one",
        )  # fmt: skip

    def _undefined(self, file: Loaded, symbols: list[Import]) -> Iterator[Finding]:
        """Attribute each undefined symbol to the library that its version names, or whose other copy has it."""
        links = [link for member in lookup_scope(file) for link in member.needed if link.target] if symbols else []
        for link in links:
            if not symbols:
                return
            others = [] if is_libc(link.name) else [hit.candidate.elf for hit in self._alternatives.copies(link)]
            theirs = [
                symbol
                for symbol in symbols
                if (symbol.library == link.name and link.dependent is file)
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
            yield error(Code.UNDEFINED_SYMBOL, message, file=file.path, symbols=names, chain=file.chain, remedy=remedy)

    def _lacking(self, file: Loaded, link: Dependency, symbols: list[Import]) -> Finding:
        assert link.target is not None
        details, remedy = self._better_copies(
            link, lambda elf: all(self._defines(elf, s) for s in symbols), "defines them"
        )
        return error(
            Code.UNDEFINED_SYMBOL, f"{file.path} needs symbols that {link.target.path} does not define", file=file.path,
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
            details.append(f"it was already loaded, for {first.dependent.path}")
        if is_libc(link.name):
            return details, _OLD_GLIBC
        better = [
            hit for hit in self._alternatives.copies(link) if hit.candidate.elf and is_suitable(hit.candidate.elf)
        ]
        details += [_other(hit, f", which {virtue}") for hit in better]
        return details, self._alternatives.how_to_take(better[0], link) if better else None


#: The flags in /proc/cpuinfo that each level adds, after the x86-64 psABI.
_LEVELS = {
    2: "cx16 lahf_lm popcnt pni sse4_1 sse4_2 ssse3",
    3: "avx avx2 bmi1 bmi2 f16c fma abm movbe xsave",
    4: "avx512f avx512bw avx512cd avx512dq avx512vl",
}
_ALSO_RUNS = {"x86_64": "i686", "aarch64": "armv7l", "armv8l": "armv7l"}


def runs_here(arch: str) -> bool:
    """Tell whether this machine runs binaries of that architecture natively."""
    machine = os.uname().machine
    return arch in (machine, _ALSO_RUNS.get(machine))


def machine_faults(process: Process, file: Loaded) -> Iterator[Finding]:
    """Yield errors for a page alignment, layout or ISA level that this machine cannot load."""
    elf, path = file.elf, file.path
    evidence = {"file": path, "chain": file.chain}
    if elf.alignment < (page := os.sysconf("SC_PAGESIZE")):
        message = f"{path} is aligned for pages of {elf.alignment:,} bytes, and this kernel's have {page:,}"
        yield error(Code.PAGE_ALIGNMENT, message, remedy=f"link it with -Wl,-z,max-page-size={page}", **evidence)
    minor = _glibc_of(process)
    is_musl = process.search.libc is MUSL and elf.arch in ARCHES
    release = process.search.host.musl_minor(elf.arch) if is_musl else minor
    for rejection in file_rejections(elf, process.search.libc):
        is_accepted = rejection.accepted_from is not None and (release is None or release >= rejection.accepted_from)
        if not (rejection.only_in_dlopen or is_accepted):
            yield _refusal(process, file, rejection)
    if elf.isa_level > 1 and minor and minor >= 33:
        flags = set(os.fsdecode(process.search.host.read("/proc/cpuinfo")).split())
        needed = [flag for level in range(2, elf.isa_level + 1) for flag in _LEVELS[level].split()]
        if flags and (lacking := [flag for flag in needed if flag not in flags]):
            message = f"{path} needs x86-64-v{elf.isa_level}, and this processor lacks {', '.join(lacking)}"
            yield error(Code.ISA_LEVEL, message, remedy="rebuild it with -march=x86-64", **evidence)


def dlopen_faults(process: Process, files: Sequence[Loaded], tunables: str) -> Iterator[Finding]:
    """Yield errors for what a loader accepts at start-up but refuses in dlopen.

    `files` are those that the call adds to the process, and `tunables` is GLIBC_TUNABLES.
    """
    libc, minor = process.search.libc, _glibc_of(process) or 0
    for file in files:
        if file.elf.executable_stack and minor >= 41 and "glibc.rtld.execstack=2" not in tunables:
            message = f"{file.path} asks for an executable stack, so glibc 2.{minor} will not dlopen it"
            remedy = "run `patchelf --clear-execstack` on it, if no code runs on its stack"
            yield error(Code.EXECUTABLE_STACK, message, remedy=remedy, file=file.path, chain=file.chain)
        yield from (_refusal(process, file, one) for one in file_rejections(file.elf, libc) if one.only_in_dlopen)
    by_path = {file.real: file for file in files}
    for path, rejection in dlopen_rejections({path: file.elf for path, file in by_path.items()}, libc):
        if rejection.code != Code.STATIC_TLS or "glibc.rtld.optional_static_tls" not in tunables:
            yield _refusal(process, by_path[path], rejection)


def _refusal(process: Process, file: Loaded, rejection: Rejection) -> Finding:
    verb, remedy = "load", rejection.remedy
    if rejection.only_in_dlopen:
        verb = "dlopen"
        remedy += "" if file.elf.is_program else f", or run with LD_PRELOAD={shlex.quote(file.path)}"
    message = f"{file.path} has {rejection.what}, so this {process.search.libc} will not {verb} it"
    return error(rejection.code, message, remedy=remedy, file=file.path, chain=file.chain)


def _glibc_of(process: Process) -> int | None:
    libc = next((file for file in process.files if file.elf.soname == "libc.so.6"), None)
    return glibc_minor(libc.elf.symbols.defined_versions.values()) if libc else None
