"""Find the libraries that another Python distribution installs, so that they are shared instead of vendored."""

import os
from collections.abc import Iterator
from functools import cached_property

from packaging.utils import canonicalize_name

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Edge, Graph, Provider
from wheelfix._loader.host import Host
from wheelfix._loader.search import SearchScope
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import Options, matches
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import MUSL, libc_of
from wheelfix._provenance.environment import Distribution, Distributions, Environment, required
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.resolve.cuda import review_cuda_runtime
from wheelfix._stages.resolve.known_providers import (
    FIRST_TORCH_WITH_GOMP,
    GOMP,
    can_get_torchs_gomp,
    distribution_loading,
    known_providers,
    must_share,
    runs_on_torchs_gomp,
    toolkit_parts,
    unstable_part,
)
from wheelfix._stages.resolve.origin_paths import provider_on_search_path
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.metadata import values
from wheelfix._wheel.requirements import Markers, Requirement, admitted_releases

_TORCH_WITH_GOMP = "torch>={}.{}".format(*FIRST_TORCH_WITH_GOMP)


class Sharing:
    """Finds the distribution that provides a library: by the options, what is installed, and a table of known ones."""

    def __init__(self, wheel: Contents, arch: str, options: Options, installed: Distributions, machine: Host) -> None:
        self._wheel, self._arch, self._vendor = wheel, arch, options.vendor
        self._distributions, self._machine = installed, machine
        self._kept = (*options.keep_name, *options.include)
        self._own = canonicalize_name(wheel.name.distribution)
        self._markers = Markers(wheel.name, wheel.metadata, arch)
        self._provided_by: list[tuple[str, str]] = [
            (canonicalize_name(v.partition(":")[0]), v.partition(":")[2]) for v in options.provided_by
        ]
        self._may_share = bool(self._provided_by or values(wheel.metadata, "Requires-Dist"))
        self._answers: dict[tuple[str, str | None], Provider | None] = {}
        self._notes: dict[str, Finding] = {}
        #: The missing libraries that only a search path ties to a provider, by the provider's name.
        self._unseen: dict[str, set[str]] = {}
        #: The site-packages folders in which the library search has found a provider's file.
        self._build_environments: dict[str, Environment] = {}

    def _installed(self, name: str) -> Distribution | None:
        environments = (*self._build_environments.values(), self._distributions.environment)
        return next(filter(None, (environment.get(name) for environment in environments)), None)

    @cached_property
    def _direct(self) -> list[Requirement]:
        return self._markers.requirements(self._wheel.metadata)

    @cached_property
    def _required(self) -> dict[str, tuple[Requirement, ...]]:
        return self._required_in(self._distributions.environment) if self._direct else {}

    def _required_in(self, environment: Environment) -> dict[str, tuple[Requirement, ...]]:
        chains = required(self._direct, environment, self._markers)
        for requirement in sorted(self._direct, key=lambda one: bool(one.condition)):
            for part in toolkit_parts(requirement):
                chains.setdefault(part, (requirement, Requirement(part, part, frozenset(), False, "")))
        return {name: chain for name, chain in chains.items() if name != self._own}

    def provider(self, name: str, found: str | None) -> Provider | None:
        """Find the provider of a library. `found` is the copy that the loader would take here, if any."""
        if (name, found) not in self._answers:
            self._answers[name, found] = self._find(name, found) if self._may_share else None
        return self._answers[name, found]

    def _find(self, name: str, found: str | None) -> Provider | None:
        owner = self._distributions.owner_of(found) if found else None
        named, folders = [given for given, _ in self._provided_by], dict(self._provided_by)
        # A symlink outside the distribution may have supplied the name, and users will not have that.
        if owner and found and owner.copies_of(name):
            environment = self._build_environments.get(owner.site) or owner.environment
            chains = self._required_in(environment)
            if owner.name in (*chains, *self._required, *named):
                # That is the build's environment, so it knows the other requirements too.
                self._build_environments[owner.site] = environment
                self._required.update(chains)
                return self._provider_in(owner, name, os.path.relpath(os.path.dirname(found), owner.site))
        for distribution in [*named, *self._required]:
            installed = self._installed(distribution)
            if installed and (provider := self._provider_in(installed, name, folders.get(distribution))):
                return provider if distribution in named or self._is_dependable(provider, name, found) else None
        for row in known_providers(name):
            for distribution in [*named, *self._required]:
                if not row.is_called(distribution):
                    continue
                # An installed distribution overrides the table. In a cross build it has the name, for another CPU.
                installed = self._installed(distribution)
                if installed is None or installed.copies_of(name):
                    folder = folders.get(distribution) or row.folder
                    provider = Provider((distribution,), (folder,), self._required.get(distribution, ()))
                    return provider if distribution in named or self._is_dependable(provider, name, found) else None
        provider = self.loading_provider(name)
        if provider and not self._installed(provider.distributions[0]):
            return provider
        return self._assumed_provider(name, found)

    @cached_property
    def _needed(self) -> set[str]:
        return {entry.name for elf in self._wheel.binaries.values() for entry in elf.needed}

    def loading_provider(self, name: str) -> Provider | None:
        """Find the provider that loads this library as a dependency, as torch's CUDA build loads CUDA's."""
        distribution = distribution_loading(name, self._needed)
        if distribution is None or not (distribution in self._required or distribution in dict(self._provided_by)):
            return None
        folders = tuple(dict.fromkeys(row.folder for row in known_providers(name)))
        return Provider((distribution,), folders, self._required.get(distribution, ())) if folders else None

    def torchs_openmp(self, name: str, dependent: Elf) -> Provider | None:
        """Share libgomp with a torch that is required but not installed, where its copy is sure to serve."""
        chain = self._required.get("torch") if name == GOMP and not matches(name, self._kept) else None
        if not chain or any(one.condition for one in chain) or self._installed("torch") or libc_of(dependent) is MUSL:
            return None
        binaries = self._wheel.binaries
        if not any(release >= FIRST_TORCH_WITH_GOMP for release in _torch_releases(chain)):
            return None
        if not can_get_torchs_gomp(self._wheel.name, self._arch):
            return None
        # No Python code runs before a program, to find a torch that is in another site-packages.
        if any(elf.is_program or not place.in_site_packages for place, elf in binaries.items()):
            return None
        if not all(map(runs_on_torchs_gomp, (dependent, *binaries.values()))):
            message = f"{name} is not shared with torch, whose copy is too old for the wheel"
            self._notes[name] = note(Code.NOT_SHARED, message, library=name)
            return None
        return Provider(("torch",), ("torch/lib",), chain)

    def on_search_path(self, name: str, found: str | None, scope: SearchScope) -> Provider | None:
        """Find the required distribution, not installed, that a member's own $ORIGIN entry leads into."""
        absent = [one for one in self._direct if one.name != self._own and not self._installed(one.name)]
        provider = provider_on_search_path(self._wheel, absent, name, found, scope) if absent else None
        if provider and found:
            provider = provider._replace(path=found, elf=self._elf(found))
            return provider if self._is_dependable(provider, name, found) else None
        if provider:
            self._unseen.setdefault(str(provider), set()).add(name)
        return provider

    def _assumed_provider(self, name: str, found: str | None) -> Provider | None:
        """Apply --provided-by DIST:DIR where DIST is not installed.

        It is assumed to have each library that is missing, or that was found in a folder ending in DIR.
        """
        absent = [(dist, folder) for dist, folder in self._provided_by if folder and not self._installed(dist)]
        if found:
            here = os.path.dirname(found)
            absent = [(dist, folder) for dist, folder in absent if here.endswith(f"/{folder.strip('/')}")]
        if not absent:
            return None
        names = tuple(dict.fromkeys(dist for dist, _ in absent))
        chain = self._required.get(names[0], ()) if len(names) == 1 else ()
        return Provider(names, tuple(folder for _, folder in absent), chain, found, self._elf(found) if found else None)

    def _provider_in(self, distribution: Distribution, name: str, folder: str | None = None) -> Provider | None:
        """Find the library in an installed distribution, preferring the copy in `folder`."""
        preferred = os.path.normpath(os.path.join(folder or "", name))
        for relative in sorted(distribution.copies_of(name), key=lambda path: path != preferred):
            path = os.path.join(distribution.site, relative)
            if elf := self._elf(path):
                chain = self._required.get(distribution.name, ())
                return Provider((distribution.name,), self._folders(distribution, relative), chain, path, elf)
        return None

    def _folders(self, distribution: Distribution, relative: str) -> tuple[str, ...]:
        """List the library's folder, and those of its dependencies that it finds only by an inherited RPATH."""
        files = [relative]
        for file in files:
            elf = self._elf(os.path.join(distribution.site, file))
            for entry in elf.needed if elf and not elf.search_path else ():
                copies = distribution.copies_of(entry.name)
                files += [path for path in copies if len(copies) == 1 and path not in files]
        return tuple(dict.fromkeys(map(os.path.dirname, files)))

    def _elf(self, path: str) -> Elf | None:
        candidate = self._machine.library(path, self._arch)
        return candidate.elf if candidate else None

    def _is_dependable(self, provider: Provider, name: str, found: str | None) -> bool:
        """Tell whether to share rather than vendor the build's own copy.

        The build's copy is preferred to one that users may not have, unless two copies are fatal.
        """
        if found is None or must_share(name) or self.loading_provider(name):
            return True
        chain = provider.requirements
        if unstable_part(name) and not chain[-1].pinned:
            reason = "under a name that changes between its releases"
        elif any(req.condition for req in chain) and provider.path and not same_bytes(found, provider.path):
            reason = "but may not be installed"
        else:
            return True
        message = f"{name} is vendored from {os.path.dirname(found)}; {provider} has it too, {reason}"
        remedy = f"to share it, pass --provided-by {provider}"
        self._notes[name] = note(Code.NOT_SHARED, message, library=name, remedy=remedy)
        return False

    def lacks_symbols(self, provider: Provider, name: str, found: str, dependent: Elf) -> bool:
        """Tell whether the provider's library only shares the name: it lacks symbols that the dependent needs."""
        ours, theirs = self._elf(found), provider.elf
        if ours is None or theirs is None or ours is theirs or must_share(name):
            return False
        lacking = {symbol.name for symbol in ours.symbols.exports()}
        lacking -= {symbol.name for symbol in theirs.symbols.exports()}
        # Where only a version is missing, the two are one library, and `review` says so.
        symbols = tuple(s.name for s in dependent.symbols.imports if s.name in lacking and not s.weak and not s.version)
        if symbols:
            message = f"{name} is vendored from {os.path.dirname(found)}, since that of {provider} lacks"
            self._notes[name] = note(Code.NOT_SHARED, message, library=name, symbols=symbols)
        return bool(symbols)

    def remedy_for_missing(self, name: str) -> str | None:
        """Suggest a distribution that has the library, although the wheel does not require it."""
        owners = [
            d.name for d in self._distributions.environment.all() if d.name != self._own and self._provider_in(d, name)
        ]
        owners = owners or [row.distributions[0] for row in known_providers(name)]
        return f"the distribution {owners[0]} ships it: {_remedy(owners[0], [name])}" if owners else None

    def review(self, graph: Graph) -> Iterator[Finding]:
        """Report what is shared, and what is vendored from a distribution that the wheel does not require."""
        shared: dict[tuple[str, ...], dict[str, Provider]] = {}
        copied: dict[str, list[str]] = {}
        for binary in graph.shipped():
            for edge in graph.edges[binary.key]:
                if edge.provider:
                    shared.setdefault(edge.provider.distributions, {})[edge.library] = edge.provider
                    yield from self._absent_versions(binary.label, binary.elf, edge, edge.provider)
            if binary.host_path and (owner := self._unexpected_owner(binary.label, binary.host_path)):
                copied.setdefault(owner, []).append(binary.label)
        included = {edge.name.rpartition("/")[2] for edge in graph.included}
        for distribution, names in copied.items():
            if distribution not in self._required and (names := [name for name in names if name not in included]):
                yield _unrequired_provider(distribution, names)
        for providers in shared.values():
            yield from self._review_provider(providers)
        yield from self._notes.values()
        yield from review_cuda_runtime(graph, self._direct, self._vendor)

    def unused_options(self, graph: Graph) -> Iterator[Finding]:
        """Warn of each --provided-by that provides nothing."""
        providers = (edge.provider for binary in graph.shipped() for edge in graph.edges[binary.key])
        used = {name for provider in providers if provider for name in provider.distributions}
        for distribution, folder in self._provided_by:
            if distribution not in used:
                remedy = f"it is not installed; say where its libraries lie: {distribution}:DIR"
                if self._installed(distribution):
                    remedy = "it is installed, but its RECORD lists none of them under site-packages"
                elif folder:
                    remedy = f"it stands for libraries that are missing here, or found in a folder called {folder}"
                message = f"--provided-by {distribution} provides no library that is needed"
                yield warning(Code.UNMATCHED_PATTERN, message, remedy=remedy)

    def _absent_versions(self, label: str, elf: Elf, edge: Edge, provider: Provider) -> Iterator[Finding]:
        theirs = provider.elf
        defined = theirs.symbols.defined_versions.values() if theirs else ()
        for need in elf.version_needs:
            if need.library == edge.name and defined and need.version not in defined and not need.weak:
                yield error(
                    Code.MISSING_VERSION,
                    f"{label} needs {need.version}, which the {edge.name} of {provider} lacks",
                    file=label,
                    library=edge.name,
                    version=need.version,
                    remedy=f"build against that copy, or ship your own with --vendor {edge.name}",
                )

    def _unexpected_owner(self, name: str, path: str) -> str | None:
        """Name the distribution that a vendored library is taken from, unless the user chose or was told that."""
        if name in self._notes or matches(name, self._vendor):
            return None
        owner = self._distributions.owner_of(path)
        return owner.name if owner and owner.name != self._own else None

    def _review_provider(self, providers: dict[str, Provider]) -> Iterator[Finding]:
        """Report the libraries that one distribution provides, and why users may lack them."""
        names = sorted(providers)
        distribution, chain = str(providers[names[0]]), providers[names[0]].requirements
        message = f"{abbreviate(names)} {'is' if len(names) == 1 else 'are'} shared with {distribution}, not copied"
        yield note(Code.LIBRARY_SHARED, message, library=names[0], details=tuple(req.text for req in chain[1:]))
        # torch requires its CUDA libraries under a marker, but its CUDA build cannot be installed without them.
        certain = len(chain) > 1 and not chain[0].condition and all(map(self.loading_provider, names))
        if not chain:
            message = f"the wheel does not require {distribution}, so users must install it themselves"
            yield warning(Code.PROVIDER_OPTIONAL, message, library=names[0], remedy="add it to the dependencies")
        elif (conditional := next((req for req in chain if req.condition), None)) and not certain:
            message = f"{distribution} may be absent, since `{conditional.text}` is conditional"
            remedy = f"require it always, or copy its libraries with --vendor {names[0]}"
            yield warning(Code.PROVIDER_OPTIONAL, message, library=names[0], remedy=remedy)
        hashed = [name for name in names if unstable_part(name)]
        if hashed and not (chain and all(req.pinned for req in chain)):
            message = (
                f"{hashed[0]} has {unstable_part(hashed[0])}, which another release of {distribution} will not have"
            )
            remedy = f"pin {distribution} with ==, or copy the library with --vendor {hashed[0]}"
            yield warning(Code.PROVIDER_UNPINNED, message, library=hashed[0], remedy=remedy)
        is_assumed = distribution == "torch" and GOMP in names and providers[GOMP].path is None and chain
        if is_assumed and any(release < FIRST_TORCH_WITH_GOMP for release in _torch_releases(chain)):
            message = f"`{chain[-1].text}` admits old releases, which have {GOMP} only under a hashed name"
            remedy = f"require {_TORCH_WITH_GOMP}, or copy the library with --vendor {GOMP}"
            yield warning(Code.PROVIDER_UNPINNED, message, library=GOMP, remedy=remedy)
        # The path is there for some library, so one alone is not in doubt.
        if len(names) > 1 and (unseen := sorted(self._unseen.get(distribution, set()).intersection(names))):
            folder = providers[unseen[0]].directories[0]
            message = f"only a search path into {folder} says that {distribution} has {abbreviate(unseen)}"
            remedy = f"install {distribution} for the repair, or confirm it with --provided-by {distribution}:{folder}"
            yield warning(Code.UNPROVEN_LIBRARY, message, library=unseen[0], remedy=remedy)


def _torch_releases(chain: tuple[Requirement, ...]) -> list[tuple[int, int]]:
    return admitted_releases(chain[-1], majors=range(1, 10))


def _unrequired_provider(distribution: str, names: list[str]) -> Finding:
    verb = "belongs" if len(names) == 1 else "belong"
    message = (
        f"{abbreviate(names)} {verb} to the installed distribution {distribution}, which the wheel does not require"
    )
    evidence = {"library": names[0], "remedy": _remedy(distribution, names)}
    if any(map(must_share, names)):
        return error(Code.UNREQUIRED_PROVIDER, f"{message}, and a second copy in one process breaks it", **evidence)
    return warning(Code.UNREQUIRED_PROVIDER, f"{message}, so the wheel gets a copy", **evidence)


def _remedy(distribution: str, names: list[str]) -> str:
    which = names[0] if len(names) == 1 else "NAME for each"
    return (
        f"to share, add {distribution} to the dependencies or pass --provided-by {distribution}; "
        f"to copy, pass --vendor {which}; to leave out, --exclude {which}"
    )
