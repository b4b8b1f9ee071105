"""What well-known distributions install, so that a wheel can share their libraries where they are not installed."""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from wheelfix._elf.facts import Elf
from wheelfix._model.options import matches
from wheelfix._platforms.libraries import is_hashed
from wheelfix._platforms.pythons import compatible_pythons
from wheelfix._platforms.tables import rows, version_of
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.requirements import Requirement, admitted_releases

GOMP = "libgomp.so.1"
#: From this release on, torch has GNU OpenMP under that name on every processor. Before, the name may have a hash.
FIRST_TORCH_WITH_GOMP = (2, 10)
#: The processors that those releases are published for, and the oldest Python 3 that installs one.
_TORCH_ARCHES, _TORCH_OLDEST_MINOR = ("x86_64", "aarch64"), 10
#: The newest symbol version of torch's copy, in every family.
_TORCH_GOMP_VERSION = version_of("5.0")
#: NVIDIA's wheels for this release of CUDA have no suffix, such as -cu12, in their names.
_UNSUFFIXED_CUDA = 13
_TOOLKIT = "cuda-toolkit"


class KnownProvider(NamedTuple):
    """A row of providers.tsv: a well-known distribution that installs a library."""

    #: Patterns for the names under which it is published.
    distributions: list[str]
    libraries: list[str]
    #: The library's folder under site-packages.
    folder: str
    #: Whether a second copy in one process is fatal.
    must_share: bool
    #: The extras of cuda-toolkit that install it.
    toolkit_extras: list[str]
    #: The libraries of other distributions that it links, each after those that it needs in turn.
    needs: list[str]

    def is_called(self, distribution: str) -> bool:
        """Tell whether this row is for the distribution of that name."""
        return matches(distribution, self.distributions)


def _table() -> Iterator[KnownProvider]:
    for row in rows("providers")[1:]:
        names, libraries, (folder,), flag, extras, needs = ([] if cell == "-" else cell.split() for cell in row)
        yield KnownProvider(names, libraries, folder, flag == ["yes"], extras, needs)


def known_providers(library: str) -> list[KnownProvider]:
    """List the rows that have this library."""
    return [row for row in _table() if matches(library, row.libraries)]


def is_well_known(distribution: str) -> bool:
    """Tell whether the table lists this distribution's libraries."""
    return any(row.is_called(distribution) for row in _table())


def must_share(library: str) -> bool:
    """Tell whether a second copy of this library in one process is fatal."""
    return any(row.must_share for row in known_providers(library))


def distribution_loading(library: str, needed: Collection[str]) -> str | None:
    """Name the distribution that loads this library, in the build of it that the `needed` libraries identify."""
    for distribution, markers, patterns in rows("companions")[1:]:
        if any(marker in needed for marker in markers.split()) and matches(library, patterns.split()):
            return distribution
    return None


def unstable_part(name: str) -> str | None:
    """Name the part of a library's name that will differ in its distribution's next release, if any."""
    if is_hashed(name):
        return "a hashed name"
    return "the release in its name" if re.search(r"^lib(?:arrow|parquet).*\.so\.\d{3,}", name) else None


def can_get_torchs_gomp(name: WheelName, arch: str) -> bool:
    """Tell whether a release of torch that has libgomp is published for this wheel's processor and Python."""
    minors = (python.minor for python in compatible_pythons(name.interpreters, name.abis))
    return arch in _TORCH_ARCHES and any(minor is None or minor >= _TORCH_OLDEST_MINOR for minor in minors)


def runs_on_torchs_gomp(elf: Elf) -> bool:
    """Tell whether torch's libgomp, which is from an old GCC, has every version that this file needs of libgomp."""
    numbers = (re.search(r"_(\d+(?:\.\d+)*)$", need.version) for need in elf.version_needs if need.library == GOMP)
    return all(number and version_of(number[1]) <= _TORCH_GOMP_VERSION for number in numbers)


def toolkit_parts(requirement: Requirement) -> list[str]:
    """List the distributions that a requirement such as cuda-toolkit[cudart]==12.* installs."""
    if requirement.name != _TOOLKIT:
        return []
    asked, major = requirement.extras, _chosen_major(requirement, _UNSUFFIXED_CUDA)
    parts = (row for row in _table() if row.toolkit_extras and asked.intersection([*row.toolkit_extras, "all"]))
    return [name for row in parts for name in row.distributions if (_suffix(name) or _UNSUFFIXED_CUDA) == major]


def required_cuda_runtime(requirement: Requirement, linked: int) -> int | None:
    """Return the major version of the CUDA runtime that a requirement installs, if any. The wheel links `linked`."""
    runtime = "nvidia-cuda-runtime"
    if requirement.name.startswith(f"{runtime}-"):
        return _suffix(requirement.name)
    if requirement.name == runtime or (requirement.name == _TOOLKIT and requirement.extras & {"cudart", "all"}):
        return _chosen_major(requirement, max(linked, _UNSUFFIXED_CUDA))
    return None


def _suffix(distribution: str) -> int | None:
    match = re.search(r"-cu(\d\d)$", distribution)
    return int(match[1]) if match else None


def _chosen_major(requirement: Requirement, newest: int) -> int | None:
    """Return the major version that an installer takes, where `newest` is the last one known to be published."""
    majors = {major for major, _ in admitted_releases(requirement, range(11, newest + 2))}
    return max((major for major in majors if major <= newest), default=min(majors, default=None))
