"""Determine a wheel's target: its architecture, its C library, and the tag that the user asks for."""

import os
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from wheelfix._elf.arch import ARCHES
from wheelfix._elf.facts import Elf
from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError, usage
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import Options
from wheelfix._model.text import abbreviate
from wheelfix._platforms.libc import GLIBC, MUSL, Libc, android_refusal, is_for_android, libc_of
from wheelfix._platforms.tags import Tag, linux_tags, parse_tag
from wheelfix._wheel.contents import Contents, is_extension
from wheelfix._wheel.places import Place

_RETARGET_GLIBC_MINOR = 28
_DEFAULT_MUSL_MINOR = 2


class WrongPlatformError(RefusedError):
    """The requested tag is for a different architecture or C library than the wheel."""


class Target(NamedTuple):
    """The platform that a wheel is built for, and the tag requested for it."""

    arch: str
    libc: Libc
    #: The tag that the wheel must satisfy, and where it was set.
    wanted: Tag | None = None
    origin: str = ""
    #: The oldest minor version of the C library that may be claimed. musl has no symbol versions to derive it from.
    floor: int = 0
    #: The x86-64 level that every user's processor has. Only a variant wheel can raise it.
    isa_level: int = 1
    #: The wheel's prebuilt files for another C library. They are copied unchanged.
    foreign: frozenset[Place] = frozenset()

    def covers(self, place: Place, elf: Elf) -> bool:
        """Tell whether one of the wheel's files is for this platform, and so is judged and repaired."""
        return elf.arch == self.arch and place not in self.foreign


def parse_plat(text: str, origin: str) -> Tag | None:
    """Parse the value of --plat. None stands for auto."""
    if text == "auto":
        return None
    tag = parse_tag(text)
    if tag is None or tag.arch not in ARCHES:
        remedy = f"use auto, manylinux_2_N_ARCH or musllinux_1_N_ARCH, where ARCH is one of {', '.join(ARCHES)}"
        raise usage(f"{text} (from {origin}) is not a platform tag that wheelfix knows", remedy)
    oldest = tag.libc.minors(tag.arch)[0] if tag.libc else 0
    if tag.minor < oldest:
        raise usage(f"{text} (from {origin}) is older than the first tag, {tag._replace(minor=oldest)}")
    return tag


def identify(wheel: Contents) -> tuple[Target, list[Finding]]:
    """Determine the platform of a wheel that has binaries, or refuse one that has no single platform."""
    claimed = linux_tags(wheel.name.platforms)
    if all(map(is_for_android, wheel.binaries.values())):
        raise RefusedError(android_refusal(sorted(map(str, wheel.binaries))))
    arch, findings = _arch(wheel, sorted({tag.arch for tag in claimed}))
    native = {place: elf for place, elf in sorted(wheel.binaries.items()) if elf.arch == arch}
    # Beside Linux binaries, one for Android may be data, such as a helper to push to a phone.
    android = [place for place, elf in native.items() if is_for_android(elf)]
    if android and (len(android) == len(native) or _is_used(android, native)):
        raise RefusedError(android_refusal(list(map(str, android))))
    linux = {place: elf for place, elf in native.items() if place not in android}
    libc, unused = _libc(wheel, linux, {tag.libc for tag in claimed})
    for other, places in ((MUSL if libc is GLIBC else GLIBC, unused), ("Android", android)):
        if names := list(map(str, places)):
            message = f"binaries for {other} in this {libc} wheel are neither judged nor repaired: {abbreviate(names)}"
            remedy = "remove them unless they are data"
            findings.append(warning(Code.FOREIGN_BINARY, message, file=names[0], remedy=remedy))
    floor = min((tag.minor for tag in claimed if tag.libc is MUSL), default=_DEFAULT_MUSL_MINOR) if libc is MUSL else 0
    return Target(arch, libc, floor=floor, isa_level=wheel.isa_level, foreign=frozenset(unused + android)), findings


def select_target(wheel: Contents, options: Options, origin: str, host: Host) -> tuple[Target, list[Finding]]:
    """Determine a wheel's platform, and the tag that the options ask for. `origin` is where `plat` was set.

    Raises WrongPlatformError where that tag is for another processor or C library.
    """
    wanted = parse_plat(options.plat, origin)
    target, findings = (
        identify(wheel) if wheel.binaries else (_target_of_pure_wheel(wheel, wanted, options.include, host), [])
    )
    if wanted is None and options.retarget:
        minor = (
            max(_RETARGET_GLIBC_MINOR, GLIBC.minors(target.arch)[0]) if target.libc is GLIBC else _DEFAULT_MUSL_MINOR
        )
        wanted, origin = Tag(target.libc, minor, target.arch), "the default of --retarget"
    if wanted:
        if wanted.libc and not any(libc_of(elf) or elf.needed for elf in wheel.binaries.values()):
            # Static programs suit either C library.
            target = target._replace(libc=wanted.libc, floor=0)
        if wanted.arch != target.arch or wanted.libc not in (None, target.libc):
            message = f"{wheel.name.distribution} is built for {target.libc} on {target.arch}, so it cannot be "
            remedy = "choose a tag for that platform, or pass --plat auto"
            raise WrongPlatformError(error(Code.WRONG_PLATFORM, f"{message}{wanted} (from {origin})", remedy=remedy))
        if origin != "--plat":
            findings.append(note(Code.TARGET_ORIGIN, f"the target {wanted} comes from {origin}"))
        target = target._replace(wanted=wanted, origin=origin)
    if target.libc is MUSL:
        of_sysroot = host.musl_minor(target.arch) if host.root else None
        target = target._replace(floor=wanted.minor if wanted and wanted.libc else of_sysroot or target.floor)
    return target, findings


def _is_used(places: list[Place], native: dict[Place, Elf]) -> bool:
    """Tell whether any of these files is an extension module, a script, or needed by another `native` file."""
    foreign = set(places)
    others = {place: elf for place, elf in native.items() if place not in foreign}
    needed = {entry.name.rpartition("/")[2] for elf in others.values() for entry in elf.needed}
    needed -= {place.name for place in others}
    return any(
        place.scheme == "scripts" or place.name in needed or is_extension(place, native[place]) for place in places
    )


def _libc(wheel: Contents, native: dict[Place, Elf], claimed: set[Libc | None]) -> tuple[Libc, list[Place]]:
    """Determine the wheel's C library, and list its prebuilt files for the other one, which nothing uses."""
    dependents: defaultdict[Libc, list[Place]] = defaultdict(list)
    for place, elf in native.items():
        if libc := libc_of(elf, place.name):
            dependents[libc].append(place)
    # Projects that ship files for both name those for musl, as in linux-x64-musl.
    is_labelled = MUSL in dependents and all("musl" in place.path.lower() for place in dependents[MUSL])
    gnu_modules = [place for place in native if place.name.endswith("-linux-gnu.so")] if is_labelled else []
    if (
        gnu_modules
        and GLIBC not in dependents
        and set(gnu_modules).isdisjoint(dependents[MUSL])
        and MUSL not in claimed
    ):
        # A module that calls no C library shows its platform only by its suffix.
        dependents[GLIBC] = gnu_modules
    if len(dependents) < 2:
        return next(iter(dependents), MUSL if claimed == {MUSL} else GLIBC), []
    unused = [libc for libc in dependents if libc not in claimed and not _is_used(dependents[libc], native)]
    if len(unused) == 2:
        # Neither a module nor the tag decides.
        unused = [MUSL] if is_labelled else []
    if not unused:
        message = f"{wheel.name.distribution} has binaries for both glibc and musl, so no tag is true of it"
        details = tuple(f"{libc}: {abbreviate(list(map(str, dependents[libc])))}" for libc in (GLIBC, MUSL))
        file = str(min(dependents.values(), key=len)[0])
        raise RefusedError(error(Code.MIXED_LIBC, message, file=file, details=details, remedy="build two wheels"))
    return MUSL if unused == [GLIBC] else GLIBC, dependents[unused[0]]


def _arch(wheel: Contents, claimed: list[str]) -> tuple[str, list[Finding]]:
    places: defaultdict[str, list[Place]] = defaultdict(list)
    for place, elf in sorted(wheel.binaries.items()):
        places[elf.arch].append(place)
    details = tuple(f"{arch}: {abbreviate(list(map(str, found)))}" for arch, found in sorted(places.items()))

    def refusal(problem: str, remedy: str) -> RefusedError:
        message = f"{wheel.name.distribution} {problem}"
        return RefusedError(error(Code.WRONG_ARCHITECTURE, message, details=details, remedy=remedy))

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
        message = f"binaries for {other} in this {arch} wheel are neither judged nor repaired: {abbreviate(names)}"
        findings.append(warning(Code.FOREIGN_BINARY, message, file=names[0], remedy="remove them unless they are data"))
    return arch, findings


def _target_of_pure_wheel(wheel: Contents, wanted: Tag | None, include: Sequence[str], host: Host) -> Target:
    """Choose the platform for --include in a pure wheel: a tag's, a named library's, or the build machine's."""
    tags = [wanted] if wanted else linux_tags(wheel.name.platforms)
    machine = os.uname().machine
    arches = [tag.arch for tag in tags if tag.arch in ARCHES] or sorted(ARCHES, key=lambda arch: arch != machine)
    paths = (path for text in include if "/" in text for path in host.glob(host.inside(os.path.expanduser(text))))
    named = (found.elf for path in paths for arch in arches if (found := host.library(path, arch)) and found.elf)
    systems = [(arch, libc) for arch in arches for libc in (GLIBC, MUSL) if host.real(libc.loaders[arch])]
    arch, libc = systems[0] if systems else (arches[0], GLIBC)
    if elf := next(named, None):
        arch, libc = elf.arch, libc_of(elf) or libc
    return Target(arch, libc, floor=_DEFAULT_MUSL_MINOR if libc is MUSL else 0)
