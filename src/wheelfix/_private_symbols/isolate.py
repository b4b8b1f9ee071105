"""Run the steps that make vendored libraries' symbols private."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from wheelfix._elf.dynamic_tables import rehearse
from wheelfix._elf.image import ElfError
from wheelfix._elf.layout import APPENDABLE
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate
from wheelfix._private_symbols.bind import VersionPlanner
from wheelfix._private_symbols.libraries import (
    looked_up_by_version,
    partly_captured,
    public_by_rule,
    used_by_programs_plugins,
)
from wheelfix._private_symbols.names import VERSION_PREFIX, always_public
from wheelfix._private_symbols.singletons import join_singletons
from wheelfix._private_symbols.survey import Survey, on_disk
from wheelfix._runtime.workers import Workers
from wheelfix._stages.inspect.digests import DigestStore
from wheelfix._stages.plan.naming import closure_hashes
from wheelfix._stages.resolve.binding import ExternalFiles
from wheelfix._stages.rewrite.pending import PendingFile, plain_obstacle
from wheelfix._wheel.wheel import Wheel


def make_symbols_private(
    graph: Graph, wheel: Wheel, options: Options, external_files: ExternalFiles, digests: DigestStore, workers: Workers
) -> tuple[Graph, list[Finding]]:
    """Return the graph with the edits that keep its vendored libraries private. No file is written yet."""
    if not (graph.libc.has_symbol_versions and graph.arch in APPENDABLE):
        return graph, []
    graph, findings = _isolate(graph, wheel, options, external_files, digests, workers)
    return join_singletons(graph, external_files, lambda file: _obstacle(wheel, file) is None), findings


def _isolate(
    graph: Graph, wheel: Wheel, options: Options, external_files: ExternalFiles, digests: DigestStore, workers: Workers
) -> tuple[Graph, list[Finding]]:
    copies = [binary for binary in graph.shipped() if binary.host_path and not binary.elf.is_program]
    if not copies:
        return graph, []
    intended = public_by_rule(graph, copies, options)
    libraries = [binary for binary in copies if binary.key not in intended]
    if not libraries:
        return graph, []
    public = dict(looked_up_by_version(graph, libraries, wheel))
    survey, prefixes = workers.both(
        lambda: Survey(graph, libraries, external_files), lambda: _prefixes(graph, libraries, wheel, digests)
    )
    public_names = always_public(survey)
    public.update((key, why) for key, why in partly_captured(survey, public_names, options) if key in prefixes)
    public.update(used_by_programs_plugins(survey, libraries))
    obstacles: dict[str, str | None] = {}
    while True:
        planner = VersionPlanner(
            survey, {key: prefix for key, prefix in prefixes.items() if key not in public}, public_names
        )
        blocked = planner.blocked
        if not blocked:
            files = [file for key, file in planner.pending.items() if key not in obstacles]
            found = workers.map(partial(_obstacle, wheel), files, lambda file: file.binary.elf.size)
            obstacles |= {file.binary.key: cause for file, cause in zip(files, found, strict=True)}
            causes = {key: cause for key in planner.pending if (cause := obstacles[key])}
            blocked = {library: cause for key, cause in causes.items() for library in planner.libraries_used_by(key)}
        if not blocked:
            return planner.pending.postponed(), list(_note(graph, public))
        public |= blocked


def _prefixes(graph: Graph, libraries: Sequence[Binary], wheel: Wheel, digests: DigestStore) -> dict[str, str]:
    """Name each library's private versions after its content and that of all it needs. Dependencies come first."""
    by_path = digests.of_all({path: one.elf.size for one in graph.shipped() if (path := one.staged or one.path)})

    def identity(key: str) -> str:
        binary = graph.binaries[key]
        if binary.place and not binary.staged:
            return wheel.members[binary.place].packed.sha256.hex()
        return by_path[binary.staged or binary.path or ""]

    keys = dict.fromkeys(binary.key for binary in libraries)
    hashes = closure_hashes(graph, keys, identity)
    return {key: VERSION_PREFIX + digest[:12] for key, digest in hashes.items() if key in keys}


def _obstacle(wheel: Wheel, file: PendingFile) -> str | None:
    """Say why a file cannot take its edit, if it cannot."""
    binary, elf = file.binary, file.binary.elf
    if not elf.has_sections:
        return f"{binary.label} has no section headers"
    if cause := plain_obstacle(binary):
        return f"{binary.label} {cause}"
    if elf.packed_relocations and not elf.version_needs:
        # Once such a file needs any version, glibc wants it to need GLIBC_ABI_DT_RELR too.
        return f"{binary.label} has packed relocations and no symbol versions"
    try:
        with on_disk(binary, wheel) as path:
            rehearse(path, elf, file.edit, wheel.scratch)
    except ElfError as cause:
        return f"{binary.label} {cause}"
    return None


def _note(graph: Graph, public: Mapping[str, str]) -> Iterator[Finding]:
    if labels := [graph.binaries[key].label for key in public]:
        yield note(
            Code.PUBLIC_SYMBOLS,
            f"the symbols of {abbreviate(sorted(labels))} stay public, so a namesake can replace them",
            library=min(labels),
            details=tuple(sorted(f"{label}: {reason}" for label, reason in zip(labels, public.values(), strict=True))),
        )
