"""Work out what --retarget would gain for a wheel, from its needs alone."""

from collections import defaultdict
from collections.abc import Iterable

from wheelfix._loader.graph import Graph
from wheelfix._loader.needs import Need
from wheelfix._model.findings import has_errors
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.libraries import FIRST_VERSION, is_libc
from wheelfix._platforms.tags import Tag
from wheelfix._retarget.obstacles import Obstacle, obstacles
from wheelfix._retarget.rules import OLDEST
from wheelfix._retarget.runtimes import RUNTIMES, possible_runtimes
from wheelfix._stages.judge.verdict import Verdict


def hint(verdict: Verdict, wanted: Tag | None) -> str | None:
    """Say what --retarget would gain, or return None if nothing. `wanted` is a tag that the wheel fails to reach."""
    graph, found = verdict.graph, _obstacles(verdict)
    if not found:
        return None
    floors = _floors(graph, found)
    now, reach = _oldest_allowed(o.need.minor for o in found), _oldest_allowed(floors)
    if wanted and reach and reach <= wanted.minor:
        return f"--retarget can lower it to {wanted}"

    is_gain = reach and (now is None or _tag(graph, reach) != _tag(graph, now))
    advice = [f"--retarget can lower it as far as --plat {_tag(graph, reach)}"] if reach and is_gain else []
    pairs = list(zip(found, floors, strict=True))
    # A vendored library brings needs of its own, which are not known until it has been found.
    with_vendoring = _oldest_allowed(floor for o, floor in pairs if not _is_vendorable(o))
    goal = with_vendoring and max(with_vendoring, wanted.minor if wanted else OLDEST)
    if goal and (reach is None or goal < reach):
        libraries = sorted({o.need.library or "" for o, floor in pairs if floor is None or floor > goal})
        flags = " ".join(f"--vendor {name}" for name in libraries)
        advice.append(f"--retarget {flags} may reach --plat {_tag(graph, goal)}")
    elif advice and reach and reach > OLDEST:
        names = sorted({o.symbol.name if o.symbol else o.need.what for o, floor in pairs if floor == reach})
        advice.append(f"{count(len(names), 'need')} it cannot lower further: {abbreviate(names)}")
    return "; ".join(advice) or None


def is_worth_trying(verdict: Verdict) -> bool:
    """Tell whether --retarget has something to lower, in a wheel that no other fault keeps from having a tag."""
    return not has_errors(verdict.faults) and bool(_obstacles(verdict))


def oldest_reachable(verdict: Verdict) -> Tag | None:
    """Return the oldest tag that --retarget can give, or None if there is none or nothing to lower."""
    found = _obstacles(verdict)
    reach = _oldest_allowed(_floors(verdict.graph, found)) if found else None
    return _tag(verdict.graph, reach) if reach else None


def _obstacles(verdict: Verdict) -> list[Obstacle]:
    graph = verdict.graph
    if graph.libc is not GLIBC or graph.arch not in FIRST_VERSION:
        return []
    needs: defaultdict[str, list[Need]] = defaultdict(list)
    for need in verdict.needs:
        if need.blocks(OLDEST):
            needs[need.key].append(need)
    return [obstacle for key in needs for obstacle in obstacles(graph.binaries[key], needs[key])]


def _floors(graph: Graph, found: list[Obstacle]) -> list[int | None]:
    """Return the oldest glibc minor version that each obstacle allows, given the runtimes that --retarget adds."""
    private = possible_runtimes(graph, {o.need.library for o in found if o.floor != OLDEST})
    return [OLDEST if o.need.library in private else o.floor for o in found]


def _tag(graph: Graph, minor: int) -> Tag:
    return Tag(GLIBC, next((row for row in GLIBC.minors(graph.arch) if row >= minor), minor), graph.arch)


def _oldest_allowed(floors: Iterable[int | None]) -> int | None:
    """Return the oldest glibc minor version that all the floors allow, or None if one of them allows none."""
    distinct = set(floors)
    return None if None in distinct else max([OLDEST, *filter(None, distinct)])


def _is_vendorable(obstacle: Obstacle) -> bool:
    """Tell whether --vendor could lift an obstacle. A runtime that remains one cannot be made private."""
    library = obstacle.need.library
    return bool(library) and not is_libc(library or "") and library not in RUNTIMES
