"""Work out what --retarget would gain for a wheel, from its needs alone."""

from collections import defaultdict
from collections.abc import Iterable

from wheelfix._loader.needs import Need
from wheelfix._model.text import abbreviate, count
from wheelfix._platforms.libc import GLIBC
from wheelfix._platforms.libraries import is_libc
from wheelfix._platforms.tags import Tag
from wheelfix._retarget.obstacles import Obstacle, obstacles
from wheelfix._retarget.rules import FIRST_VERSION, OLDEST
from wheelfix._stages.judge.verdict import Verdict


def hint(verdict: Verdict, wanted: Tag | None) -> str | None:
    """Say what --retarget would gain, or return None if nothing. `wanted` is a tag that the wheel fails to reach."""
    graph = verdict.graph
    if graph.libc is not GLIBC or graph.arch not in FIRST_VERSION:
        return None
    needs: defaultdict[str, list[Need]] = defaultdict(list)
    for need in verdict.needs:
        if need.blocks(OLDEST):
            needs[need.key].append(need)
    found = [obstacle for key in needs for obstacle in obstacles(graph.binaries[key], needs[key])]
    now, reach = _oldest_allowed(o.need.minor for o in found), _oldest_allowed(o.floor for o in found)

    def tag(minor: int) -> Tag:
        known = GLIBC.minors(graph.arch)
        return Tag(GLIBC, next((row for row in known if row >= minor), minor), graph.arch)

    if wanted and reach and reach <= wanted.minor:
        blocking = {o.symbol.name for o in found if o.symbol and o.need.blocks(wanted.minor)}
        what = f"all {len(blocking)} of these symbols" if len(blocking) > 1 else "this"
        further = f", and reaches as far as {tag(reach)}" if reach < wanted.minor else ""
        return f"--retarget can lower {what}{further}"

    advice = [f"--retarget can lower it as far as --plat {tag(reach)}"] if reach and reach != now else []
    # A vendored library brings needs of its own, which are not known until it has been found.
    with_vendoring = _oldest_allowed(o.floor for o in found if not _is_vendorable(o))
    goal = with_vendoring and max(with_vendoring, wanted.minor if wanted else OLDEST)
    if goal and (reach is None or goal < reach):
        unreplaceable = [o for o in found if o.floor is None or o.floor > goal]
        flags = " ".join(f"--vendor {name}" for name in sorted({o.need.library or "" for o in unreplaceable}))
        if any(o.need.blocks(goal) and o not in unreplaceable for o in found) or not wanted:
            advice.append(f"--retarget {flags} may reach {tag(goal)}")
    elif advice and reach and reach > OLDEST:
        names = sorted({o.symbol.name if o.symbol else o.need.what for o in found if o.floor == reach})
        advice.append(f"{count(len(names), 'need')} it cannot lower further: {abbreviate(names)}")
    return "; ".join(advice) or None


def _oldest_allowed(floors: Iterable[int | None]) -> int | None:
    """Return the oldest glibc minor version that all the floors allow, or None if one of them allows none."""
    distinct = set(floors)
    return None if None in distinct else max([OLDEST, *filter(None, distinct)])


def _is_vendorable(obstacle: Obstacle) -> bool:
    return bool(obstacle.need.library) and not is_libc(obstacle.need.library or "")
