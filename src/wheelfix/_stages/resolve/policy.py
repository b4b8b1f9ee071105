"""Decide which libraries are not copied: those left to the system, excluded or shared."""

from wheelfix._elf.facts import Elf
from wheelfix._loader.graph import Edge, Kind
from wheelfix._loader.steps import RECORDED
from wheelfix._model.options import Options, matches
from wheelfix._platforms.libraries import driver_reason, is_libpython
from wheelfix._platforms.sets import GLVND, is_vendored_on_request
from wheelfix._provenance.history import History
from wheelfix._stages.resolve.sharing import Sharing
from wheelfix._stages.resolve.target import Target


class Policy:
    """Classifies each library of one wheel for the resolver, by the tag, the options and any earlier repair."""

    def __init__(self, target: Target, options: Options, history: History, sharing: Sharing) -> None:
        self.target, self.options, self.history, self.sharing = target, options, history, sharing
        #: The files that an --exclude pattern matched by their paths.
        self.excluded_paths: set[str] = set()
        self._known: dict[str, Edge | None] = {}

    def left_out(self, name: str, path: str | None = None) -> Edge | None:
        """Return the edge for a library that is never copied. `path` is its file on the host, once that is known."""
        if name not in self._known:
            self._known[name] = self._classify(name)
        if path and not self._known[name] and matches(path, (p for p in self.options.exclude if "/" in p)):
            self.excluded_paths.add(path)
            return Edge(name, Kind.EXCLUDED)
        return self._known[name]

    def shared(self, name: str, found: str | None, user: Elf) -> Edge | None:
        """Return the edge for a library that another distribution ships. `found` is the host's copy, if any."""
        if matches(name, self.options.vendor):
            return None
        provider = self.sharing.provider(name, found)
        if provider and found and self.sharing.is_namesake(provider, name, found, user):
            return None
        return Edge(name, Kind.SHARED, provider=provider) if provider else None

    def _classify(self, name: str) -> Edge | None:
        libc, wanted = self.target.libc, self.target.wanted
        first = libc.first_allowing(self.target.arch, name)
        allowed = first is not None and not (wanted and wanted.libc and first > wanted.minor)
        forced = is_vendored_on_request(name, self.options.vendor)
        if name in GLVND.members[1:] and matches(name, self.options.exclude):
            # No tag names these, so projects have long excluded them.
            return Edge(name, Kind.EXCLUDED)
        # Excluding a system library changes nothing: what is needed of it still counts towards the tag.
        if first is not None and (libc.claims(name) or (allowed and not forced)):
            return Edge(name, Kind.SYSTEM)
        if matches(name, self.options.exclude):
            return Edge(name, Kind.EXCLUDED)
        if driver_reason(name):
            return Edge(name, Kind.DRIVER)
        if name in self.history.left_out and not forced:
            return Edge(name, Kind.EXCLUDED, step=RECORDED)
        if libc.claims(name):
            return Edge(name, Kind.SYSTEM)
        return Edge(name, Kind.PYTHON) if is_libpython(name) else None


class InstalledPolicy(Policy):
    """The policy for a wheel as it stands, which is loaded after the distributions that it requires."""

    def _classify(self, name: str) -> Edge | None:
        if edge := super()._classify(name):
            return edge
        # The provider's copy is in the process first, so it serves even where the wheel has one out of reach.
        provider = self.sharing.companion(name)
        return Edge(name, Kind.SHARED, provider=provider) if provider else None
