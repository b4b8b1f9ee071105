"""The inspect stage: gather what the judge and the plan need from the disk, so that they need not read it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix._loader.graph import Graph
from wheelfix._loader.rejections import dlopen_rejections, file_rejections
from wheelfix._model.findings import Finding
from wheelfix._provenance.history import History
from wheelfix._provenance.licences import LicenceTexts
from wheelfix._provenance.owners import PackageIndex
from wheelfix._provenance.package import Package
from wheelfix._runtime.workers import Workers
from wheelfix._stages.inspect.build_paths import find_stale_build_paths
from wheelfix._stages.inspect.checksums import checksum_file
from wheelfix._stages.inspect.digests import DigestStore
from wheelfix._stages.inspect.instructions import Instructions, read_instructions
from wheelfix._stages.inspect.lookups import Lookups, find_lookups
from wheelfix._stages.inspect.origins import Origins, find_origins
from wheelfix._stages.inspect.providers import SharingBinary, find_sharing_binaries
from wheelfix._wheel.loading_code import LoadingCode
from wheelfix._wheel.wheel import Wheel


class Inspection(NamedTuple):
    """Facts about the shipped binaries, by key, and about the data files, by their paths on the build machine."""

    #: The SHA-256 of each file as it was found, and just before it is patched. Only a rewrite makes them differ.
    source_digests: Mapping[str, str]
    digests: Mapping[str, str]
    #: The package of each library from outside the wheel, where one is known.
    packages: Mapping[str, Package | None]
    licences: Mapping[Package, LicenceTexts]
    #: The file that holds a library's FIPS checksum, for the few that have one.
    checksums: Mapping[str, str] = {}
    #: The instruction sets in a sample of each file's code.
    instructions: Mapping[str, Instructions | None] = {}
    #: Where the wheel's Python code may open a vendored library by its old name.
    lookups: Lookups = Lookups()
    #: The binaries that need a provider's library, with the Python files that run before them.
    sharing: Sequence[SharingBinary] = ()
    #: The warning about CMake and pkg-config files that point at the build machine's libraries, if any do.
    stale_build_paths: Sequence[Finding] = ()


def inspect(
    wheel: Wheel,
    graph: Graph,
    history: History,
    origins: Origins,
    store: DigestStore,
    index: PackageIndex,
    workers: Workers,
) -> Inspection:
    """Hash the rewritten files, sample the shipped ones' code, and search the text.

    `origins` are those of the files as they were resolved. A rewrite may have added some libraries since.
    """
    shipped = graph.shipped()
    added = find_origins([binary for binary in shipped if binary.key not in origins.digests], (), store, index, workers)
    members = {binary.key: wheel.members[binary.place].packed.sha256.hex() for binary in shipped if binary.place}
    source_digests = {**origins.digests, **added.digests, **members}
    staged = store.of_all({binary.staged: binary.elf.size for binary in shipped if binary.staged})
    packages = {**origins.packages, **added.packages}
    return Inspection(
        source_digests=source_digests,
        digests=source_digests | {binary.key: staged[binary.staged] for binary in shipped if binary.staged},
        packages=packages,
        licences={**added.licences, **origins.licences},
        checksums={binary.key: path for binary in shipped if (path := checksum_file(binary, wheel))},
        instructions=read_instructions(wheel, graph, packages, history),
        lookups=find_lookups(wheel, graph),
        sharing=find_sharing_binaries(wheel, graph),
        stale_build_paths=find_stale_build_paths(wheel, graph),
    )


def with_opened_libraries(graph: Graph, wheel: Wheel) -> Graph:
    """Fill in `Graph.opened` from the wheel's Python code, which is read only if dlopen might reject a library."""
    libraries = {binary.key: binary.elf for binary in graph.shipped() if not binary.elf.is_program}
    rejections = (one for elf in libraries.values() for one in file_rejections(elf, graph.libc))
    if not (
        any(one.accepted_from is None for one in rejections)
        or any(elf.no_default_directories for elf in libraries.values())
        or any(dlopen_rejections(libraries, graph.libc))
    ):
        return graph
    code = LoadingCode(wheel)
    places = ((key, graph.binaries[key].place) for key in libraries)
    return graph._replace(opened=tuple(key for key, place in places if place and any(code.openers(place))))
