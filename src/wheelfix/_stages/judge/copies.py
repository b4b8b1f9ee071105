"""Find the libraries that a wheel holds several times, because a build tool followed their symlinks."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator
from typing import NamedTuple

from wheelfix._loader.graph import Binary, Graph, Rewrite
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate, count, size_text
from wheelfix._stages.resolve.data.records import redirected_earlier
from wheelfix._wheel.contents import Contents, content_of
from wheelfix._wheel.modules import is_extension
from wheelfix._wheel.places import Place


class Copies(NamedTuple):
    """One library under several names in one folder."""

    #: The name that is best kept, and the others.
    kept: Place
    others: tuple[Place, ...]


def find_copies(wheel: Contents, graph: Graph) -> list[Copies]:
    """Group the wheel's identical libraries. In different folders they may find different neighbours, so those stay."""
    groups: defaultdict[Hashable, dict[Place, Binary]] = defaultdict(dict)
    # The redirector leads each name of a plugin to one file.
    plugins = redirected_earlier(graph)
    for binary in (graph.binaries[key] for key in graph.own if key not in plugins):
        if (place := binary.place) and not binary.elf.is_program and Rewrite.DEDUPE not in binary.rewrites:
            groups[place.scheme, posixpath.dirname(place.path), content_of(wheel.members[place])][place] = binary
    found = (_choose(group, graph) for group in groups.values() if len(group) > 1)
    return sorted(filter(None, found))


def _choose(group: dict[Place, Binary], graph: Graph) -> Copies | None:
    # A module is imported under its name, and the loader would expand a $ in a link.
    places = [place for place, binary in group.items() if not is_extension(place, binary.elf) and "$" not in place.name]
    if len(places) < 2:
        return None
    users = Counter(edge.target for edges in graph.edges.values() for edge in edges)
    # Files outside the wheel link to the SONAME, and their symbol versions must be found in that very file.
    kept = max(places, key=lambda p: (p.name == group[p].elf.soname, users[group[p].key], len(p.name), p.name))
    return Copies(kept, tuple(sorted(set(places) - {kept})))


def describe_copies(copies: Copies) -> str:
    """Say which names a library has."""
    return f"{copies.kept} is also {abbreviate([place.name for place in copies.others])}"


def wasted_bytes(wheel: Contents, copies: Copies) -> int:
    """Return the compressed size of the copies that need not be there."""
    return sum(wheel.members[place].packed.compressed_size for place in copies.others)


def judge_copies(wheel: Contents, graph: Graph) -> Iterator[Finding]:
    """Give one warning for all the libraries that have copies."""
    found = sorted(find_copies(wheel, graph), key=lambda copies: -wasted_bytes(wheel, copies))
    if found:
        wasted = size_text(sum(wasted_bytes(wheel, copies) for copies in found))
        yield warning(
            "duplicate-library",
            f"copies of {count(len(found), 'library')} take {wasted}, and each loads with a state of its own",
            file=str(found[0].kept),
            library=found[0].kept.name,
            details=tuple(map(describe_copies, found)),
            remedy="repair with --dedupe, or install only the name that is the SONAME",
        )
