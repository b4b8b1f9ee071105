"""Libraries that another distribution ships are shared with it, never copied."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Edge, Graph, Provider
from wheelfix._loader.host import Host
from wheelfix._model.findings import Finding, error, note, some, warning
from wheelfix._provenance.environment import Distribution, Environment, Requirement, owner_of, required
from wheelfix._runtime.run import Run
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.resolve.providers import known, loader_of, must_share
from wheelfix._wheel.metadata import values
from wheelfix._wheel.names import canonical
from wheelfix._wheel.wheel import Wheel


def _changes(name: str) -> str | None:
    """Why the next release of its distribution will call this library something else."""
    if re.search(r"[-.][0-9a-f]{8,}[.-]", name):
        return "a hashed name"
    return "the release in its name" if re.search(r"^lib(?:arrow|parquet).*\.so\.\d{3,}", name) else None


class Sharing:
    """Without `look` or --python, only the wheel, the options and the table of well-known providers count."""

    def __init__(self, wheel: Wheel, arch: str, run: Run, look: bool) -> None:
        self._arch, self._run, self._look = arch, run, look or run.options.python is not None
        self._wheel, self._as_it_stands = wheel, not look
        self._own = canonical(wheel.name.distribution)
        self._direct = [r for r in map(Requirement.parse, values(wheel.metadata, "Requires-Dist")) if r]
        self._given = [(canonical(v.partition(":")[0]), v.partition(":")[2]) for v in run.options.provided_by]
        self._answers: dict[tuple[str, str | None], Provider | None] = {}
        self._notes: dict[str, Finding] = {}
        #: The site-packages folders in which the search has come upon a provider.
        self._met: dict[str, Environment] = {}

    @property
    def _environment(self) -> Environment:
        return Environment.of(self._run)

    def _installed(self, name: str) -> Distribution | None:
        found = (environment.get(name) for environment in (*self._met.values(), self._environment))
        return next(filter(None, found), None)

    @cached_property
    def _required(self) -> dict[str, tuple[Requirement, ...]]:
        return self._required_in(self._environment if self._look and self._direct else Environment([]))

    def _required_in(self, environment: Environment) -> dict[str, tuple[Requirement, ...]]:
        return {name: chain for name, chain in required(self._direct, environment).items() if name != self._own}

    def provider(self, name: str, found: str | None) -> Provider | None:
        """`found` is the copy that the loader would take here, if any."""
        if (name, found) not in self._answers:
            self._answers[name, found] = self._find(name, found) if self._direct or self._given else None
        return self._answers[name, found]

    def _find(self, name: str, found: str | None) -> Provider | None:
        owner = owner_of(found, self._run) if found else None
        named = [given for given, _ in self._given]
        # A symlink outside the distribution may have supplied the name, and users will not have that.
        if owner and found and name in owner.libraries:
            environment = self._met.get(owner.site) or owner.environment
            chains = self._required_in(environment)
            if owner.name in (*chains, *self._required, *named):
                # That is the build's environment, so it knows the other requirements too.
                self._met[owner.site] = environment
                self._required.update(chains)
                return self._in(owner, name, os.path.relpath(os.path.dirname(found), owner.site))
        for distribution in [*named, *(self._required if self._look else ())]:
            installed = self._installed(distribution)
            if installed and (provider := self._in(installed, name, dict(self._given).get(distribution))):
                return provider if distribution in named or self._worth_it(provider, name, found) else None
        for row in known(name):
            for distribution in [*named, *self._required]:
                if not row.is_called(distribution):
                    continue
                # What is installed knows better than the table. In a cross build it has the name, for another CPU.
                installed = self._installed(distribution) if self._look else None
                if installed is None or name in installed.libraries:
                    folder = dict(self._given).get(distribution) or row.folder
                    provider = _provider(distribution, folder, self._required.get(distribution, ()), None)
                    return provider if distribution in named or self._worth_it(provider, name, found) else None
        companion = self._companion(name)
        return companion if companion and not self._installed(companion.distribution) else self._on_trust(name, found)

    @cached_property
    def _linked(self) -> set[str]:
        return {link.name for elf in self._wheel.binaries.values() for link in elf.links}

    def _companion(self, name: str) -> Provider | None:
        """A wheel that links torch's CUDA build can count on the CUDA libraries which that build requires."""
        distribution = loader_of(name, self._linked)
        if distribution is None or not (distribution in self._required or distribution in dict(self._given)):
            return None
        provider = _provider(distribution, "", self._required.get(distribution, ()), None)
        folders = tuple(dict.fromkeys(row.folder for row in known(name)))
        return provider._replace(directories=folders) if folders else None

    def already_loaded(self, name: str) -> Provider | None:
        """For `check`: the provider's copy is in the process first, so one that the wheel cannot reach is no fault."""
        return self._companion(name) if self._as_it_stands and (self._direct or self._given) else None

    def _on_trust(self, name: str, found: str | None) -> Provider | None:
        """DIST:DIR for a distribution that is not here: it has what is missing, or lies in a folder so named."""
        absent = [(dist, folder) for dist, folder in self._given if folder and not self._installed(dist)]
        if found:
            here = os.path.dirname(found)
            absent = [(dist, folder) for dist, folder in absent if here.endswith(f"/{folder.strip('/')}")]
        if not absent:
            return None
        distribution = " or ".join(dict.fromkeys(dist for dist, _ in absent))
        provider = _provider(distribution, "", self._required.get(distribution, ()), found)
        return provider._replace(directories=tuple(folder for _, folder in absent))

    def _in(self, distribution: Distribution, name: str, folder: str | None = None) -> Provider | None:
        """Of several copies, that in `folder` comes first."""
        preferred = os.path.normpath(os.path.join(folder or "", name))
        for relative in sorted(distribution.libraries.get(name, ()), key=lambda path: path != preferred):
            path = os.path.join(distribution.site, relative)
            if self._elf(path):
                chain = self._required.get(distribution.name, ())
                provider = _provider(distribution.name, os.path.dirname(relative), chain, path)
                return provider._replace(directories=self._folders(distribution, relative))
        return None

    def _folders(self, distribution: Distribution, relative: str) -> tuple[str, ...]:
        """The library's folder, and those of the distribution's libraries that it finds only by inheritance."""
        files = [relative]
        for file in files:
            elf = self._elf(os.path.join(distribution.site, file))
            for link in elf.links if elf and not elf.search_path else ():
                copies = distribution.libraries.get(link.name, ())
                files += [path for path in copies if len(copies) == 1 and path not in files]
        return tuple(dict.fromkeys(map(os.path.dirname, files)))

    def _elf(self, path: str) -> Elf | None:
        candidate = self._run.memo.get("this machine", Host).library(path, self._arch)
        return candidate.elf if candidate else None

    def _worth_it(self, provider: Provider, name: str, found: str | None) -> bool:
        """Prefer the build's own copy to one that users may not have, unless two copies are fatal."""
        if found is None or must_share(name) or self._companion(name):
            return True
        chain = self._required[provider.distribution]
        if _changes(name) and not chain[-1].pinned:
            reason = "under a name that changes between its releases"
        elif any(link.marker for link in chain) and provider.path and not same_bytes(found, provider.path):
            reason = "but may not be installed"
        else:
            return True
        message = f"{name} is vendored from {os.path.dirname(found)}; {provider.distribution} has it too, {reason}"
        remedy = f"to share it, pass --provided-by {provider.distribution}"
        self._notes[name] = note("not-shared", message, library=name, remedy=remedy)
        return False

    def is_namesake(self, provider: Provider, name: str, found: str, user: Elf) -> bool:
        """Whether the provider's library lacks symbols that `user` takes from the build's copy."""
        ours, theirs = self._elf(found), self._elf(provider.path) if provider.path else None
        if ours is None or theirs is None or ours is theirs or must_share(name):
            return False
        lacking = {symbol.name for symbol in ours.symbols.exports()}
        lacking -= {symbol.name for symbol in theirs.symbols.exports()}
        # Where only a version is missing, the two are one library, and `review` says so.
        symbols = tuple(s.name for s in user.symbols.imports if s.name in lacking and not s.weak and not s.version)
        if symbols:
            message = f"{name} is vendored from {os.path.dirname(found)}, since that of {provider.distribution} lacks"
            self._notes[name] = note("not-shared", message, library=name, symbols=symbols)
        return bool(symbols)

    def remedy_for_missing(self, name: str) -> str | None:
        """Point at a distribution that has the library, although the wheel does not require it."""
        owners = [row.distributions[0] for row in known(name)]
        if self._look:
            owners = [d.name for d in self._environment.all() if d.name != self._own and self._in(d, name)] or owners
        return f"the distribution {owners[0]} ships it: {_choices(owners[0], [name])}" if owners else None

    def review(self, graph: Graph, shared_before: bool = False) -> Iterator[Finding]:
        """`shared_before` means that an earlier repair did the sharing, which leaves --provided-by nothing to do."""
        shared: dict[str, dict[str, Edge]] = {}
        copied: dict[str, list[str]] = {}
        for binary in graph.shipped():
            for edge in graph.edges[binary.key]:
                if edge.provider:
                    shared.setdefault(edge.provider.distribution, {})[edge.library] = edge
                    yield from self._absent_versions(binary.label, binary.elf, edge, edge.provider)
            if binary.path and not binary.generated and (owner := self._unasked_owner(binary.label, binary.path)):
                copied.setdefault(owner, []).append(binary.label)
        included = {edge.name.rpartition("/")[2] for edge in graph.included}
        for distribution, names in copied.items():
            if distribution not in self._required and (names := [name for name in names if name not in included]):
                yield _unrequired(distribution, names)
        for distribution, edges in shared.items():
            yield from self._terms(distribution, edges)
        yield from self._notes.values()
        for distribution, folder in self._given:
            if not shared_before and not any(distribution in sharer.split(" or ") for sharer in shared):
                remedy = f"it is not installed; say where its libraries lie: {distribution}:DIR"
                if self._installed(distribution):
                    remedy = "it is installed, but its RECORD lists none of them under site-packages"
                elif folder:
                    remedy = f"it stands for libraries that are missing here, or found in a folder called {folder}"
                message = f"--provided-by {distribution} provides no library that is needed"
                yield warning("unmatched-pattern", message, remedy=remedy)

    def _absent_versions(self, label: str, elf: Elf, edge: Edge, provider: Provider) -> Iterator[Finding]:
        theirs = self._elf(provider.path) if provider.path else None
        defined = theirs.symbols.defined_versions.values() if theirs else ()
        for need in elf.version_needs:
            if need.library == edge.name and defined and need.version not in defined and not need.weak:
                yield error(
                    "missing-version",
                    f"{label} needs {need.version}, which the {edge.name} of {provider.distribution} lacks",
                    file=label, library=edge.name, version=need.version,
                    remedy=f"build against that copy, or ship your own with --vendor {edge.name}",
                )  # fmt: skip

    def _unasked_owner(self, name: str, path: str) -> str | None:
        """The distribution that a vendored library is taken from, unless the user chose that or has been told."""
        if name in self._notes or any(fnmatchcase(name, pattern) for pattern in self._run.options.vendor):
            return None
        owner = owner_of(path, self._run)
        return owner.name if owner and owner.name != self._own else None

    def _terms(self, distribution: str, edges: dict[str, Edge]) -> Iterator[Finding]:
        names = sorted(edges)
        provider = edges[names[0]].provider
        assert provider is not None
        chain = [r for r in map(Requirement.parse, provider.requirements) if r]
        message = f"{some(names)} {'is' if len(names) == 1 else 'are'} shared with {distribution}, not copied"
        yield note("library-shared", message, library=names[0], details=provider.requirements[1:])
        # torch asks for its CUDA libraries under a marker, yet the build that the wheel links cannot lack them.
        certain = len(chain) > 1 and not chain[0].marker and all(map(self._companion, names))
        if not chain:
            message = f"the wheel does not require {distribution}, so users must install it themselves"
            yield warning("provider-optional", message, library=names[0], remedy="add it to the dependencies")
        elif (conditional := next((link for link in chain if link.marker), None)) and not certain:
            message = f"{distribution} may be absent, since `{conditional.text}` is conditional"
            remedy = f"require it always, or copy its libraries with --vendor {names[0]}"
            yield warning("provider-optional", message, library=names[0], remedy=remedy)
        hashed = [name for name in names if _changes(name)]
        if hashed and not (chain and all(link.pinned for link in chain)):
            message = f"{hashed[0]} has {_changes(hashed[0])}, which another release of {distribution} will not have"
            remedy = f"pin {distribution} with ==, or copy the library with --vendor {hashed[0]}"
            yield warning("provider-unpinned", message, library=hashed[0], remedy=remedy)


def _provider(name: str, folder: str, chain: tuple[Requirement, ...], path: str | None) -> Provider:
    return Provider(name, (folder,), tuple(link.text for link in chain), path)


def _unrequired(distribution: str, names: list[str]) -> Finding:
    verb = "belongs" if len(names) == 1 else "belong"
    message = f"{some(names)} {verb} to the installed distribution {distribution}, which the wheel does not require"
    evidence = {"library": names[0], "remedy": _choices(distribution, names)}
    if any(map(must_share, names)):
        return error("unrequired-provider", f"{message}, and a second copy in one process breaks it", **evidence)
    return warning("unrequired-provider", f"{message}, so the wheel gets a copy", **evidence)


def _choices(distribution: str, names: list[str]) -> str:
    which = names[0] if len(names) == 1 else "NAME for each"
    return (
        f"to share, add {distribution} to the dependencies or pass --provided-by {distribution}; "
        f"to copy, pass --vendor {which}; to leave out, --exclude {which}"
    )
