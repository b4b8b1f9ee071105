"""The plan stage: from the judged graph to the manifest of the output."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from wheelfix._elf.strippable import StripLevel
from wheelfix._loader.graph import DataFile, Graph
from wheelfix._loader.installed import InstalledTree, python_folders
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate
from wheelfix._provenance.history import History
from wheelfix._provenance.sbom import Property
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.deferral import Deferrals, add_aliases, choose_deferrals
from wheelfix._stages.plan.edits import LibraryPlaces, PlacedBinary, broken_checksums, plan_edits, replace_aliases
from wheelfix._stages.plan.lookups import edit_lookups
from wheelfix._stages.plan.manifest import Manifest, make_manifest
from wheelfix._stages.plan.naming import kept_names, vendored_names
from wheelfix._stages.plan.placement import Placement, Relocation, place_binaries, relocate
from wheelfix._stages.plan.provenance import provenance_files
from wheelfix._stages.plan.providers import load_providers
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import Place
from wheelfix._wheel.python_source import SourceEdits


class OutputLayout(NamedTuple):
    """Where each file of the output goes, and the edit of each binary."""

    moved: Relocation
    placed: list[PlacedBinary]
    #: The file to open for each library. For a copy that defers to the user's, that is its alias.
    homes: LibraryPlaces
    #: The folders of vendored libraries that get the --include-data files, and those files apart from plugins.
    data_folders: list[Place]
    data: Mapping[Place, DataFile]
    #: Files that wheelfix writes itself, outside .dist-info.
    generated: Mapping[Place, bytes]


class Plan(NamedTuple):
    """All that is needed to write the output and to report on it."""

    manifest: Manifest
    layout: OutputLayout
    #: Whether there is an SBOM or a licence text to add.
    adds_provenance: bool


def lay_out(
    wheel: Contents, graph: Graph, inspection: Inspection, options: Options
) -> tuple[OutputLayout, list[Finding]]:
    """Place and name the shipped files, and plan the edits that let each binary find its libraries."""
    moved = relocate(wheel, graph)
    placement, placement_findings = place_binaries(graph, moved, wheel.name, options.lib_sdir)
    folders = placement.data_folders
    files = {Place(folder.scheme, f"{folder.path}/{file.path}"): file for folder in folders for file in graph.data}
    plugins = {place: file.source for place, file in files.items() if file.is_plugin}
    data = {place: file for place, file in files.items() if not file.is_plugin}
    deferrals, notes = choose_deferrals(graph, options)
    placed, homes, edit_findings = _name_and_edit(
        wheel, graph, moved, placement, plugins, inspection.digests, deferrals, options
    )
    placed, stubs = replace_aliases(placed, homes) if options.dedupe else (placed, {})
    # The redirector maps the old name of every vendored library.
    opened = {key for source in inspection.lookups.sources.values() for key in source.libraries.values()}
    homes, aliases = add_aliases(graph, homes, deferrals, deferrals.keys if graph.data_reader else opened)
    stubs |= {place: alias for place, alias in aliases.items() if place not in wheel.members}
    if not graph.own:
        placement_findings += _where_to_load(graph, homes, opened)
    findings = [*placement_findings, *edit_findings, *notes, *broken_checksums(placed, inspection.checksums)]
    return OutputLayout(moved, placed, homes, folders, data, stubs), findings


def make_plan(
    wheel: Contents,
    name: WheelName,
    graph: Graph,
    layout: OutputLayout,
    inspection: Inspection,
    record: Sequence[Property],
    history: History,
    epoch: int | None = None,
) -> tuple[Plan, list[Finding]]:
    """List the files of the wheel `name`. `record` holds the decisions for its SBOM, and `epoch` dates them all."""
    name, moved, placed = name.normalised, layout.moved, layout.placed
    copies = [item for item in placed if item.vendored]
    added, licences = provenance_files(wheel, name, graph, copies, layout.data, moved.root, inspection, record, history)
    edits = SourceEdits()
    loaders, sharing = load_providers(wheel, graph, inspection.sharing, moved, edits)
    lookups = edit_lookups(graph, inspection.lookups, layout.homes, edits)
    data: dict[Place, DataFile | bytes] = {**layout.data, **layout.generated, **loaders}
    manifest, collisions = make_manifest(wheel, name, moved, placed, edits.applied(), data, added, epoch)
    return Plan(manifest, layout, bool(added)), [*sharing, *lookups, *licences, *collisions]


def _where_to_load(graph: Graph, homes: LibraryPlaces, opened: Collection[str]) -> list[Finding]:
    """For a wheel that was pure, say where each --include library is, and how to load one that no edited call opens."""
    findings = []
    for key in filter(None, (edge.target for edge in graph.included)):
        place = homes[key, "site"]
        call = f"in a top-level package: ctypes.CDLL(str(Path(__file__).parent.parent / {place.path!r}))"
        message = f"{place.name} ships as {place.path}, under site-packages"
        remedy = None if key in opened else call
        findings.append(note(Code.LOAD_FROM, message, file=place.path, library=place.name, remedy=remedy))
    return findings


def _name_and_edit(
    wheel: Contents,
    graph: Graph,
    moved: Relocation,
    placement: Placement,
    plugins: Mapping[Place, str],
    digests: Mapping[str, str],
    deferrals: Deferrals,
    options: Options,
) -> tuple[list[PlacedBinary], LibraryPlaces, list[Finding]]:
    """Name the vendored libraries, add the plugins, and plan every binary's edit."""
    kept = kept_names(graph, options.keep_name)
    strip = StripLevel.chosen(options.strip, options.strip_debug)
    changes = [*([strip.value] if strip else []), *options.keep_rpath]
    names = vendored_names(graph, [copy.key for copy in placement.copies], kept, digests, changes, deferrals.keys)
    files = [PlacedBinary(graph.binaries[key], place, vendored=False) for key, place in placement.own.items()]
    homes = {(key, place.tree): place for key, place in placement.own.items()}
    taken, findings = {moved(place) for place in wheel.members}, []
    for key, folder in placement.copies:
        places = [Place(folder.scheme, f"{folder.path}/{name}") for name in names[key]]
        homes[key, folder.tree] = places[0]
        if len(places) > 1 and not options.dedupe:
            message = f"one library ships as {abbreviate(names[key])}; opened by two of these names, it loads twice"
            remedy = "--include only the name that is opened, or pass --dedupe"
            findings.append(warning(Code.INCLUDED_TWICE, message, library=names[key][0], remedy=remedy))
        # Skip a hashed name that is taken. The file is the same: a second path to it, or an earlier repair's copy.
        files += [
            PlacedBinary(graph.binaries[key], place, vendored=True)
            for place in places
            if key in kept or place not in taken
        ]
        taken.update(places)
    linked = set(homes)
    for place, key in plugins.items():
        home = homes.setdefault((key, place.tree), place)
        is_linked = (key, place.tree) in linked
        if not (is_linked and home == place):
            files.append(PlacedBinary(graph.binaries[key], place, vendored=True, is_linked=is_linked))
    taken.update(plugins)
    if placement.prefix_uses_site:
        homes = {(key, "prefix"): place for (key, tree), place in homes.items() if tree == "site"} | homes
    libraries = {place: place for place in (*homes.values(), *(item.place for item in files))}
    installed = InstalledTree(libraries, taken, wheel.name.python_folder)
    pythons = python_folders(wheel) if placement.prefix_uses_site else []
    placed, edit_findings = plan_edits(graph, files, homes, installed, pythons, deferrals, options)
    return placed, homes, findings + edit_findings
