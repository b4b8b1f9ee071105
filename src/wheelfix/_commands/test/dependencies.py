"""Tell the wheel's own dependencies from the distributions that only its test requires."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from packaging.utils import canonicalize_name

from wheelfix._commands.test.guest import Guest
from wheelfix._provenance.environment import Distribution, Environment, required
from wheelfix._runtime.paths import exists, read_if_present
from wheelfix._runtime.scratch import writing
from wheelfix._wheel.record import parse_record
from wheelfix._wheel.requirements import Markers
from wheelfix._wheel.wheel import Wheel


def only_for_the_test(wheel: Wheel, guest: Guest) -> list[str]:
    """Return the entries of site-packages that a user who installs just this wheel does not have."""
    site = guest.environment.site_packages
    installed, markers = Environment([os.fspath(site)]), Markers(wheel.name, wheel.metadata, guest.sysroot.arch)
    users = {canonicalize_name(wheel.name.distribution), *(["setuptools"] if guest.comes_with_setuptools else [])}
    users |= required(markers.requirements(wheel.metadata, extras=()), installed, markers).keys()
    entries = {entry for one in installed.all() if one.name not in users for entry in _entries(one)}
    if entries:
        entries -= {entry for one in installed.all() if one.name in users for entry in _entries(one)}
    return sorted(entry for entry in entries if exists(site / entry))


@contextmanager
def set_aside(entries: Sequence[str], guest: Guest) -> Iterator[None]:
    """Take these entries out of site-packages for a while."""
    site, aside = guest.environment.site_packages, guest.outside("/aside")
    _move(entries, site, aside)
    yield
    _move(entries, aside, site)


def _entries(distribution: Distribution) -> set[str]:
    rows = parse_record(read_if_present(Path(distribution.folder, "RECORD")))
    return {row[0].partition("/")[0] for row in rows if row} - {"", ".", "..", "__pycache__"}


def _move(entries: Sequence[str], source: Path, target: Path) -> None:
    with writing(os.fspath(target)):
        target.mkdir(exist_ok=True)
        for entry in entries:
            (source / entry).rename(target / entry)
