"""Libraries that another distribution ships are shared with it, never copied."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import cached_property

from wheelfix._archive.metadata import values
from wheelfix._archive.names import canonical
from wheelfix._archive.wheel import Wheel
from wheelfix._elf.facts import Elf
from wheelfix._errors import RefusedError
from wheelfix._findings import Finding, error, note, some, warning
from wheelfix._loader.graph import Edge, Graph, Provider
from wheelfix._loader.host import Host
from wheelfix._policy.tables import rows
from wheelfix._provenance.environment import Distribution, Environment, Requirement, owner_of, required
from wheelfix._run import Run
from wheelfix._scratch import same_bytes

_HASHED = re.compile(r"-[0-9a-f]{8,}[.-]")


def _known(library: str) -> Iterator[tuple[list[str], str, bool]]:
    """The well-known distributions that ship this library, its folder, and whether a copy is fatal."""
    for distributions, patterns, folder, must_share in rows("providers")[1:]:
        for pattern in patterns.split():
            if library.startswith(pattern.partition("*")[0]) and fnmatchcase(library, pattern):
                yield distributions.split(), folder, must_share == "yes"


class Sharing:
    """Without `look`, only the wheel, the options and the table of well-known providers count."""

    def __init__(self, wheel: Wheel, arch: str, run: Run, look: bool) -> None:
        self._arch, self._run, self._look = arch, run, look
        self._own = canonical(wheel.name.distribution)
        self._direct = [r for r in map(Requirement.parse, values(wheel.metadata, "Requires-Dist")) if r]
        self._given = [(canonical(v.partition(":")[0]), v.partition(":")[2]) for v in run.options.provided_by]
        self._answers: dict[tuple[str, str | None], Provider | None] = {}
        self._notes: dict[str, Finding] = {}

    @property
    def _environment(self) -> Environment:
        return Environment.of(self._run)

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
        if owner and found:
            chains = self._required | self._required_in(owner.environment)
            if owner.name in chains or any(owner.name == given for given, _ in self._given):
                folder = os.path.relpath(os.path.dirname(found), owner.site)
                return _provider(owner.name, folder, chains.get(owner.name, ()), found)
        named = [given for given, _ in self._given]
        for distribution in [*named, *(self._required if self._look else ())]:
            installed = self._environment.get(distribution)
            if installed and (provider := self._in(installed, name)):
                return provider if distribution in named or self._worth_it(provider, name, found) else None
        for distributions, folder, _ in _known(name):
            for distribution in [*named, *self._required]:
                # What is installed knows better than the table.
                absent = not (self._look and self._environment.get(distribution))
                if absent and any(fnmatchcase(distribution, pattern) for pattern in distributions):
                    provider = _provider(distribution, folder, self._required.get(distribution, ()), None)
                    return provider if distribution in named or self._worth_it(provider, name, found) else None
        return self._on_trust(name, found)

    def _on_trust(self, name: str, found: str | None) -> Provider | None:
        """DIST:DIR for a distribution that is not here: it has what is missing, or lies in a folder so named."""
        absent = [(dist, folder) for dist, folder in self._given if folder and not self._environment.get(dist)]
        if found:
            here = os.path.dirname(found)
            absent = [(dist, folder) for dist, folder in absent if here.endswith(f"/{folder.strip('/')}")]
        if not absent:
            return None
        distribution = " or ".join(dict.fromkeys(dist for dist, _ in absent))
        provider = _provider(distribution, "", self._required.get(distribution, ()), found)
        return provider._replace(directories=tuple(folder for _, folder in absent))

    def _in(self, distribution: Distribution, name: str) -> Provider | None:
        for relative in distribution.libraries.get(name, ()):
            path = os.path.join(distribution.site, relative)
            if self._elf(path):
                chain = self._required.get(distribution.name, ())
                return _provider(distribution.name, os.path.dirname(relative), chain, path)
        return None

    def _elf(self, path: str) -> Elf | None:
        candidate = self._run.memo.get("this machine", Host).library(path, self._arch)
        return candidate.elf if candidate else None

    def _worth_it(self, provider: Provider, name: str, found: str | None) -> bool:
        """Prefer the build's own copy to one that users may not have, unless two copies are fatal."""
        if found is None or any(must_share for _, _, must_share in _known(name)):
            return True
        chain = self._required[provider.distribution]
        if _HASHED.search(name) and not chain[-1].pinned:
            reason = "under a name that changes between its releases"
        elif any(link.marker for link in chain) and provider.path and not same_bytes(found, provider.path):
            reason = "but may not be installed"
        else:
            return True
        message = f"{name} is vendored from {os.path.dirname(found)}; {provider.distribution} has it too, {reason}"
        remedy = f"to share it, pass --provided-by {provider.distribution}"
        self._notes[name] = note("not-shared", message, library=name, remedy=remedy)
        return False

    def remedy_for_missing(self, name: str) -> str | None:
        """Point at a distribution that has the library, although the wheel does not require it."""
        owners = [distributions[0] for distributions, _, _ in _known(name)]
        if self._look:
            owners = [d.name for d in self._environment.all() if d.name != self._own and self._in(d, name)] or owners
        return f"the distribution {owners[0]} ships it: {_choices(owners[0], name)}" if owners else None

    def review(self, graph: Graph) -> Iterator[Finding]:
        shared: dict[str, dict[str, Edge]] = {}
        for binary in graph.shipped():
            for edge in graph.edges[binary.key]:
                if edge.provider:
                    shared.setdefault(edge.provider.distribution, {})[edge.library] = edge
                    yield from self._absent_versions(binary.label, binary.elf, edge, edge.provider)
            if binary.path and not binary.generated:
                yield from self._copied_from_distribution(binary.label, binary.path)
        for distribution, edges in shared.items():
            yield from self._terms(distribution, edges)
        yield from self._notes.values()
        for distribution, folder in self._given:
            if not any(distribution in sharer.split(" or ") for sharer in shared):
                is_here = folder or self._environment.get(distribution)
                remedy = None if is_here else f"it is not installed; say where its libraries lie: {distribution}:DIR"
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

    def _copied_from_distribution(self, name: str, path: str) -> Iterator[Finding]:
        owner = owner_of(path, self._run)
        if owner is None or owner.name == self._own or name in self._notes:
            return
        if any(fnmatchcase(name, pattern) for pattern in self._run.options.vendor):
            return
        message = f"{name} belongs to the installed distribution {owner.name}, which the wheel does not require"
        if any(must_share for _, _, must_share in _known(name)):
            message += ", and a second copy in one process breaks it"
            raise RefusedError(error("unrequired-provider", message, library=name, remedy=_choices(owner.name, name)))
        yield warning(
            "unrequired-provider", f"{message}; it is copied", library=name, remedy=_choices(owner.name, name)
        )

    def _terms(self, distribution: str, edges: dict[str, Edge]) -> Iterator[Finding]:
        names = sorted(edges)
        provider = edges[names[0]].provider
        assert provider is not None
        chain = [r for r in map(Requirement.parse, provider.requirements) if r]
        message = f"{some(names)} {'is' if len(names) == 1 else 'are'} shared with {distribution}, not copied"
        yield note("library-shared", message, library=names[0], details=provider.requirements[1:])
        if not chain:
            message = f"the wheel does not require {distribution}, so users must install it themselves"
            yield warning("provider-optional", message, library=names[0], remedy="add it to the dependencies")
        elif conditional := next((link for link in chain if link.marker), None):
            message = f"{distribution} may be absent, since `{conditional.text}` is conditional"
            remedy = f"require it always, or copy its libraries with --vendor {names[0]}"
            yield warning("provider-optional", message, library=names[0], remedy=remedy)
        hashed = [name for name in names if _HASHED.search(name)]
        if hashed and not (chain and all(link.pinned for link in chain)):
            message = f"{some(hashed)} has a hashed name, which another release of {distribution} will not have"
            remedy = f"pin {distribution} with ==, or copy the library with --vendor {hashed[0]}"
            yield warning("provider-unpinned", message, library=hashed[0], remedy=remedy)


def _provider(name: str, folder: str, chain: tuple[Requirement, ...], path: str | None) -> Provider:
    return Provider(name, (folder,), tuple(link.text for link in chain), path)


def _choices(distribution: str, name: str) -> str:
    return (
        f"to share it, add {distribution} to the dependencies or pass --provided-by {distribution}; "
        f"to copy it, pass --vendor {name}; to leave it out, --exclude {name}"
    )
