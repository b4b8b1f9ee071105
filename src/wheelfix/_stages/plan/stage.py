"""The plan stage: from the judged graph to the manifest of the output."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wheelfix._elf.strippable import StripLevel
from wheelfix._loader.graph import Graph
from wheelfix._loader.installed import InstalledTree
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._provenance.history import History
from wheelfix._provenance.sbom import Property
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.checksums import broken_checksums
from wheelfix._stages.plan.data import place_data, redirection_table, with_data
from wheelfix._stages.plan.links import Homes, LinkOptions, Placed, link_binaries
from wheelfix._stages.plan.manifest import Manifest, make_manifest
from wheelfix._stages.plan.naming import kept_names, vendored_names
from wheelfix._stages.plan.placement import Placement, place_binaries
from wheelfix._stages.plan.provenance import provenance_files
from wheelfix._stages.plan.relocate import Relocation, relocate
from wheelfix._stages.resolve.data.records import Data, DataFile
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import Place


class PlanOptions(NamedTuple):
    """The options that affect the output's layout."""

    lib_sdir: str = ".libs"
    keep_name: Sequence[str] = ()
    keep_rpath: Sequence[str] = ()
    strip: bool = False
    strip_debug: bool = False
    dedupe: bool = False
    patcher: str = "patchelf"


class Plan(NamedTuple):
    """The layout of the output, and the findings from making it."""

    manifest: Manifest
    moved: Relocation
    placed: list[Placed]
    #: Whether there is an SBOM or a licence text to add.
    adds_provenance: bool
    findings: list[Finding]


def make_plan(
    wheel: Contents,
    name: WheelName,
    graph: Graph,
    data: Data,
    facts: Inspection,
    record: Sequence[Property],
    history: History,
    options: PlanOptions,
    epoch: int | None = None,
) -> Plan:
    """Lay out the wheel `name`. `record` holds the decisions for its SBOM, and `epoch` dates all its files."""
    moved, name = relocate(wheel, graph), name.normalised
    placement, placing = place_binaries(graph, moved, wheel.name, options.lib_sdir)
    plugins: dict[Place, str] = {}
    plain: dict[Place, DataFile] = {}
    for folder in placement.data_folders:
        its_plugins, its_files = place_data(data, folder)
        plugins |= its_plugins
        plain |= its_files
    digests = with_data(facts.digests, graph, data, facts.source_digests)
    placed, homes, linking = _name_and_link(wheel, graph, moved, placement, plugins, digests, options)
    stubs: dict[Place, bytes] = {}
    if options.dedupe:
        from wheelfix._stages.plan.aliases import replace_aliases

        placed, stubs = replace_aliases(placed, homes)
    linking += broken_checksums(placed, facts.checksums)
    if not graph.own:
        placing += _where_to_load(graph, homes)
    copies = [item for item in placed if item.vendored]
    added, licences = provenance_files(wheel, name, graph, copies, plain, moved.root, facts, record, history)
    tables: dict[Place, bytes] = {}
    for folder in placement.data_folders:
        tables |= redirection_table(graph, data, homes, folder)
    manifest, collisions = make_manifest(wheel, name, moved, placed, {**plain, **tables, **stubs}, added, epoch)
    return Plan(manifest, moved, placed, bool(added), [*placing, *linking, *licences, *collisions])


def _where_to_load(graph: Graph, homes: Homes) -> list[Finding]:
    """Tell a wheel that was pure where its Python code finds each included library."""
    places = [homes[edge.target, "site"] for edge in graph.included if edge.target]
    return [
        note(
            "load-from",
            f"load {place.name} from {place.path}, under site-packages",
            file=place.path,
            library=place.name,
            remedy=f"in a top-level package: ctypes.CDLL(str(Path(__file__).parent.parent / {place.path!r}))",
        )
        for place in places
    ]


def _name_and_link(
    wheel: Contents,
    graph: Graph,
    moved: Relocation,
    placement: Placement,
    plugins: Mapping[Place, str],
    digests: Mapping[str, str],
    options: PlanOptions,
) -> tuple[list[Placed], Homes, list[Finding]]:
    kept = kept_names(graph, options.keep_name)
    strip = StripLevel.chosen(options.strip, options.strip_debug)
    changes = [*([strip.value] if strip else []), *options.keep_rpath]
    names = vendored_names(graph, [copy.key for copy in placement.copies], kept, digests, changes)
    files = [Placed(graph.binaries[key], place, vendored=False) for key, place in placement.own.items()]
    homes = {(key, place.tree): place for key, place in placement.own.items()}
    taken, findings = {moved(place) for place in wheel.members}, []
    for key, folder in placement.copies:
        places = [Place(folder.scheme, f"{folder.path}/{name}") for name in names[key]]
        homes[key, folder.tree] = places[0]
        if len(places) > 1 and not options.dedupe:
            message = f"one library ships as {abbreviate(names[key])}; opened by two of these names, it loads twice"
            remedy = "--include only the name that is opened, or pass --dedupe"
            findings.append(warning("included-twice", message, library=names[key][0], remedy=remedy))
        # Equal hashed names mean equal files: two paths to one library, or an earlier repair's copy.
        files += [
            Placed(graph.binaries[key], place, vendored=True) for place in places if key in kept or place not in taken
        ]
        taken.update(places)
    linked = set(homes)
    for place, key in plugins.items():
        home = homes.setdefault((key, place.tree), place)
        is_linked = (key, place.tree) in linked
        if not (is_linked and home == place):
            files.append(Placed(graph.binaries[key], place, vendored=True, is_linked=is_linked))
    taken.update(plugins)
    if placement.prefix_uses_site:
        homes = {(key, "prefix"): place for (key, tree), place in homes.items() if tree == "site"} | homes
    libraries = {place: place for place in (*homes.values(), *(item.place for item in files))}
    installed = InstalledTree(libraries, taken, wheel.name.python_folder)
    link_options = LinkOptions(options.keep_rpath, strip, options.patcher)
    python = wheel.name.python_folder if placement.prefix_uses_site else None
    placed, linking = link_binaries(graph, files, homes, installed, python, link_options)
    return placed, homes, findings + linking
