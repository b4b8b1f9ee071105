"""Hand-built records for the table tests of the pure stages. Nothing here compiles or touches the disk.

Only this module builds the records or calls a whole stage, so a new field or parameter is added here alone.

    graph_of(own("pkg/native.so", host("libouter.so.1", system("libc.so.6"), imports=["statx@GLIBC_2.28"])))
"""

import hashlib
import zlib
from dataclasses import dataclass
from types import SimpleNamespace
from typing import NamedTuple

from wheelfix._elf.facts import Elf, NeededEntry
from wheelfix._elf.image import VersionNeed
from wheelfix._elf.strippable import Strippable
from wheelfix._elf.symbols import STB_GLOBAL, Export, Import
from wheelfix._loader.graph import Binary, Edge, Graph, LibrarySource, Provider
from wheelfix._model.options import Options
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.tags import parse_tag
from wheelfix._provenance.history import History
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.judge.verdict import judge
from wheelfix._stages.plan.stage import lay_out, make_plan
from wheelfix._stages.resolve.target import Target
from wheelfix._wheel.contents import Contents, Member
from wheelfix._wheel.layout import MemberFile, name_of
from wheelfix._wheel.metadata import WheelInfo, parse_fields
from wheelfix._wheel.names import parse_name
from wheelfix._wheel.places import Place
from wheelfix._wheel.zipread import ZipEntry
from wheelfix._wheel.zipwrite import CompressedMember, ZipTimestamp

TAG = "cp311-cp311-linux_x86_64"
NATIVE = "pkg/native.so"
#: The date of every member: 1 June 2025.
STAMP = ZipTimestamp.at(1748779200)


@dataclass(eq=False)
class SymbolTable:
    """What the pure stages read of `Symbols`, which can only be made from a file."""

    imports: tuple[Import, ...]
    defined: tuple[str, ...]
    defined_versions: dict[int, str]

    def defines(self, name):
        return name in self.defined

    def exports(self, names=None):
        wanted = (name for name in self.defined if names is None or name.encode() in names.encoded)
        return (Export(name, None, True, STB_GLOBAL) for name in wanted)


class Node(NamedTuple):
    """A binary, its edges, and the nodes that they lead to."""

    binary: Binary
    edges: tuple[Edge, ...]
    dependencies: tuple["Node", ...]

    def edge(self, name=None, **fields):
        """A DT_NEEDED edge to this file, by its SONAME or else by its file name."""
        binary = self.binary
        name = name or binary.elf.soname or binary.label.rpartition("/")[2]
        return Edge(name, LibrarySource.WHEEL if binary.place else LibrarySource.HOST, binary.key, **fields)


def place_of(text):
    """Read "pkg/a.py", which is in platlib, or "SCHEME:PATH"."""
    scheme, _, path = text.partition(":")
    is_scheme = scheme in ("purelib", "platlib", "scripts", "data", "headers", "metadata")
    return Place(scheme, path) if is_scheme else Place("platlib", text)


def spelt(place):
    """The inverse of `place_of`. Unlike str(), it tells purelib from platlib."""
    return place.path if place.scheme == "platlib" else f"{place.scheme}:{place.path}"


def imported(text, library="libc.so.6", weak=False):
    """Read "NAME" or "NAME@VERSION". Only a versioned import names its library."""
    name, _, version = text.partition("@")
    return Import(name, library if version else None, version or None, weak)


def elf_of(*needed, imports=(), defines=(), weak_versions=(), **facts):
    """A valid x86-64 library. `facts` are fields of Elf; the version needs follow from the imports."""
    imports = tuple(imported(symbol) if isinstance(symbol, str) else symbol for symbol in imports)
    versions = dict.fromkeys((symbol.library, symbol.version) for symbol in imports if symbol.version)
    needs = [VersionNeed(*pair, number, pair[1] in weak_versions) for number, pair in enumerate(versions, 2)]
    defaults = {
        "arch": "x86_64",
        "is_program": False,
        "size": 16_000,
        "interpreter": None,
        "soname": None,
        "needed": tuple(map(NeededEntry, needed)),
        "rpath": None,
        "runpath": None,
        "no_default_directories": False,
        "version_needs": tuple(needs),
        "symbols": SymbolTable(imports, tuple(defines), {}),
        "packed_relocations": False,
        "isa_level": 1,
        "executable_stack": False,
        "alignment": 1 << 16,
        "has_sections": True,
        "strippable": Strippable(),
        "payload": 0,
    }
    return Elf(**defaults | facts)


def _node(identity, needs, fields):
    extra = {name: fields.pop(name) for name in list(fields) if name in Binary._fields}
    edges = tuple(need.edge() if isinstance(need, Node) else need for need in needs)
    binary = Binary(elf=elf_of(*(edge.name for edge in edges), **fields), **identity | extra)
    return Node(binary, edges, tuple(need for need in needs if isinstance(need, Node)))


def own(place, *needs, **fields):
    """A binary of the wheel. `needs` are nodes or edges; `fields` are Binary's, or go to `elf_of`."""
    place = place_of(place)
    return _node({"key": str(place), "label": str(place), "place": place}, needs, fields)


def program(place, *needs, **fields):
    return own(place, *needs, **{"is_program": True, "interpreter": GLIBC.loaders["x86_64"]} | fields)


def host(name, *needs, folder="/build/lib", **fields):
    """A library of the build machine, which a repair vendors."""
    path = f"{folder}/{name}"
    return _node({"key": path, "label": name, "path": path}, needs, {"soname": name} | fields)


def system(name, **fields):
    return Edge(name, LibrarySource.SYSTEM, **fields)


def left_out(name, kind=LibrarySource.EXCLUDED, **fields):
    return Edge(name, kind, **fields)


def shared(name, *folders, distribution="host", elf=None):
    return Edge(name, LibrarySource.SHARED, provider=Provider((distribution,), folders, elf=elf))


def graph_of(*nodes, arch="x86_64", libc=GLIBC, included=()):
    """The graph of these nodes and their dependencies. `included` holds edges to some of them."""
    found = {node.binary.key: node for node in nodes}
    pending = list(nodes)
    for node in pending:
        fresh = {other.binary.key: other for other in node.dependencies if other.binary.key not in found}
        found |= fresh
        pending += fresh.values()
    return Graph(
        arch=arch,
        libc=libc,
        binaries={key: node.binary for key, node in found.items()},
        edges={key: node.edges for key, node in found.items()},
        own=tuple(key for key, node in found.items() if node.binary.place),
        included=tuple(included),
    )


def name_with(tag=TAG):
    return parse_name(f"pkg-1.0-{tag}.whl")[0]


def target_of(graph, plat=None, origin="--plat", **fields):
    return Target(graph.arch, graph.libc, wanted=parse_tag(plat) if plat else None, origin=origin, **fields)


def verdict_of(graph, tag=TAG, floor=0, **waivers):
    return judge(graph, name_with(tag), target_of(graph, floor=floor), Options(**waivers))


def _member(name, data, elf, mode, stamp):
    size, crc = len(data), zlib.crc32(data)
    entry = ZipEntry(name, name.encode(), 0, 0, stamp.time, stamp.date, crc, size, size, mode, 0)
    packed = CompressedMember(0, crc, size, hashlib.sha256(data).digest(), size, crc, data)
    return Member(MemberFile(name, name, entry), packed, elf, None)


def contents_of(graph, files=(), tag=TAG, root="platlib", metadata="", modes=(), stamps=(), tidy=True):
    """The wheel of the graph's own binaries. `files`, `modes` and `stamps` map places to bytes, modes and dates."""
    name = name_with(tag)
    binaries = {binary.place: binary.elf for binary in map(graph.binaries.get, graph.own)}
    data = {place: str(place).encode() for place in binaries}
    data |= {place_of(f"metadata:{path}"): b"" for path in ("METADATA", "WHEEL", "RECORD")}
    data |= {place_of(text): body for text, body in dict(files).items()}
    members = {}
    for place, body in data.items():
        mode = dict(modes).get(spelt(place), 0o755 if place in binaries else 0o644)
        stamp = dict(stamps).get(spelt(place), STAMP)
        members[place] = _member(name_of(place, name.stem, root), body, binaries.get(place), mode, stamp)
    return Contents(
        name=name,
        info=WheelInfo(root == "purelib", (("Wheel-Version", "1.0"),)),
        metadata=parse_fields(f"Metadata-Version: 2.4\nName: pkg\nVersion: 1.0\n{metadata}"),
        members=members,
        binaries=binaries,
        tidy=tidy,
    )


def digests_of(graph, changed=()):
    """A digest for each file that depends on its label alone, and on whether that is among the `changed`."""
    texts = {key: binary.label + "!" * (binary.label in changed) for key, binary in graph.binaries.items()}
    return {key: hashlib.sha256(text.encode("utf-8", "surrogateescape")).hexdigest() for key, text in texts.items()}


def plan_of(graph, wheel=None, tag=None, changed=(), epoch=None, **options):
    """Run the plan stage. `tag` is the output's, and `options` are fields of Options."""
    wheel, digests = wheel or contents_of(graph), digests_of(graph, changed)
    facts = Inspection(source_digests=digests, digests=digests, packages={}, licences={})
    name = name_with(tag) if tag else wheel.name
    layout, placing = lay_out(wheel, graph, facts, Options(**options))
    plan, findings = make_plan(wheel, name, graph, layout, facts, [], History(), epoch)
    return SimpleNamespace(manifest=plan.manifest, findings=placing + findings, **layout._asdict())


def summary(findings, *fields):
    """Each finding's code, or its code and these fields, for comparing with a table's row."""
    if not fields:
        return [finding.code for finding in findings]
    return [(finding.code, *(getattr(finding, name) for name in fields)) for finding in findings]
