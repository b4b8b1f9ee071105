"""What a wheel is for: its processor, its C library, and the tag that the user asks of it."""

from collections import defaultdict
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf
from wheelfix._model.errors import RefusedError, usage
from wheelfix._model.findings import Finding, error, note, some, warning
from wheelfix._platforms.tables import ceilings
from wheelfix._platforms.tags import Tag, parse_tag
from wheelfix._runtime.run import Run
from wheelfix._stages.resolve.closure import is_extension
from wheelfix._wheel.places import Place
from wheelfix._wheel.wheel import Wheel

_RETARGET_DEFAULT = 28


class Target(NamedTuple):
    arch: str
    libc: str
    #: The tag that the wheel must satisfy, and where that wish came from.
    wanted: Tag | None = None
    origin: str = ""


def parse_plat(text: str, origin: str) -> Tag | None:
    """The tag that --plat names, or None for auto."""
    if text == "auto":
        return None
    tag = parse_tag(text)
    if tag is None or tag.arch not in ARCHES:
        remedy = f"use auto, manylinux_2_N_ARCH or musllinux_1_N_ARCH, where ARCH is one of {', '.join(ARCHES)}"
        raise usage(f"{text} (from {origin}) is not a platform tag that wheelfix knows", remedy)
    oldest = {"glibc": ceilings(tag.arch)[0].minor, "musl": 1, None: 0}[tag.libc]
    if tag.minor < oldest:
        raise usage(f"{text} (from {origin}) is older than the first tag, {tag._replace(minor=oldest)}")
    return tag


def libc_of(elf: Elf) -> str | None:
    names = [link.name.rpartition("/")[2] for link in elf.links]
    loader = (elf.interpreter or "").rpartition("/")[2]
    if "libc.so.6" in names or any(need.version.startswith("GLIBC_2.") for need in elf.version_needs):
        return "glibc"
    if any(name == "libc.so" or name.startswith(("libc.musl-", "ld-musl-")) for name in (*names, loader)):
        return "musl"
    return "glibc" if loader.startswith(("ld-linux", "ld64.so")) else None


def identify(wheel: Wheel) -> tuple[Target, list[Finding]]:
    """The platform of a wheel that has binaries."""
    claimed = [tag for tag in map(parse_tag, wheel.name.platforms) if tag]
    arch, findings = _arch(wheel, sorted({tag.arch for tag in claimed}))
    users: defaultdict[str, list[str]] = defaultdict(list)
    for place, elf in sorted(wheel.binaries.items()):
        if elf.arch == arch and (libc := libc_of(elf) or ("musl" if "-linux-musl" in place.name else None)):
            users[libc].append(str(place))
    if len(users) > 1:
        message = f"{wheel.name.distribution} has binaries for both glibc and musl, so no tag is true of it"
        details = tuple(f"{libc}: {some(names)}" for libc, names in sorted(users.items()))
        file = min(users.values(), key=len)[0]
        raise RefusedError(error("mixed-libc", message, file=file, details=details, remedy="build two wheels"))
    only_musl = bool(claimed) and all(tag.libc == "musl" for tag in claimed)
    return Target(arch, next(iter(users), "musl" if only_musl else "glibc")), findings


def _arch(wheel: Wheel, claimed: list[str]) -> tuple[str, list[Finding]]:
    places: defaultdict[str, list[Place]] = defaultdict(list)
    for place, elf in sorted(wheel.binaries.items()):
        places[elf.arch].append(place)
    details = tuple(f"{arch}: {some(list(map(str, found)))}" for arch, found in sorted(places.items()))

    def refusal(problem: str, remedy: str) -> RefusedError:
        message = f"{wheel.name.distribution} {problem}"
        return RefusedError(error("wrong-architecture", message, details=details, remedy=remedy))

    # armv6l and armv8l wheels hold the same ELF machine as armv7l, but no portable tag describes them.
    arch, *others = claimed or sorted(places)
    if others:
        raise refusal(f"is for several processors: {', '.join([arch, *others])}", "build one wheel for each")
    if arch not in ARCHES:
        raise refusal(f"is for {arch}, which has no manylinux tag", f"the tags cover {', '.join(ARCHES)}")
    if arch not in places:
        remedy = "after a cross build, set its tag with `python -m wheel tags --platform-tag linux_ARCH`"
        raise refusal(f"is tagged {arch}, but has no binary for that processor", remedy)
    native = {place.path.rpartition("/")[0] + "/" + place.name.partition(".")[0] for place in places[arch]}
    findings = []
    for other in sorted(places.keys() - {arch}):
        for place in places[other]:
            module = place.path.rpartition("/")[0] + "/" + place.name.partition(".")[0]
            if module not in native and is_extension(place, wheel.binaries[place]):
                raise refusal(f"is tagged {arch}, but its module {place} is for {other}", "rebuild that module")
        names = [str(place) for place in places[other]]
        message = f"binaries for {other} in this {arch} wheel are neither judged nor repaired: {some(names)}"
        findings.append(warning("foreign-binary", message, file=names[0], remedy="remove them unless they are data"))
    return arch, findings


def aim(wheel: Wheel, run: Run, listed: bool) -> tuple[Target, list[Finding]]:
    """The platform of a wheel, with the tag that the options ask of it. `listed` means that it came from a folder."""
    target, findings = identify(wheel)
    origin = run.origins.get("plat", "--plat")
    wanted = parse_plat(run.options.plat, origin)
    if wanted is None and run.options.retarget:
        oldest = ceilings(target.arch)[0].minor
        wanted = Tag(target.libc, max(_RETARGET_DEFAULT, oldest) if target.libc == "glibc" else 2, target.arch)
        origin = "the default of --retarget"
    if wanted is None:
        return target, findings
    if wanted.libc and not any(libc_of(elf) or elf.links for elf in wheel.binaries.values()):
        target = target._replace(libc=wanted.libc)
    if wanted.arch != target.arch or wanted.libc not in (None, target.libc):
        if listed and not run.options.retarget:
            return target, [*findings, note("target-origin", f"{wanted} is for another platform, and is not applied")]
        message = f"{wheel.name.distribution} is built for {target.libc} on {target.arch}, so it cannot be "
        remedy = "choose a tag for that platform, or pass --plat auto"
        raise RefusedError(error("wrong-platform", f"{message}{wanted} (from {origin})", remedy=remedy))
    if origin != "--plat":
        findings.append(note("target-origin", f"the target {wanted} comes from {origin}"))
    return target._replace(wanted=wanted, origin=origin), findings
