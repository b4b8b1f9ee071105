"""Tell which required distribution a search path such as $ORIGIN/../host/lib leads into, where it is not installed."""

import posixpath
from collections.abc import Sequence

from packaging.utils import canonicalize_name

from wheelfix._loader.graph import Provider
from wheelfix._loader.search import SearchScope
from wheelfix._platforms.libraries import is_hashed
from wheelfix._runtime.paths import is_dir
from wheelfix._stages.resolve.known_providers import is_well_known, known_providers
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.places import Place
from wheelfix._wheel.requirements import Requirement


def provider_on_search_path(
    wheel: Contents, absent: Sequence[Requirement], name: str, found: str | None, scope: SearchScope
) -> Provider | None:
    """Find the provider of a library that is missing, or that the build machine has at `found`.

    `absent` are the requirements that are not installed, and `scope` is that of a file of the wheel.
    """
    # The table would have answered, if the library were a well-known one that the wheel gets.
    if known_providers(name):
        return None
    site, steps = Place("platlib", "").in_venv(wheel.name.python_folder), (*scope.own, *scope.inherited_rpath)
    folders = [s.directory.removeprefix(site) for s in steps if s.in_wheel and s.directory.startswith(site)]
    owners = {folder: [one for one in absent if _may_install(one.name, folder, wheel)] for folder in folders}
    folders = [folder for folder in owners if owners[folder]]
    if found:
        folders = [folder for folder in folders if posixpath.dirname(found).endswith(f"/{folder}")]
    elif is_hashed(name):
        # Anywhere else, it is a vendored library that the wheel has lost.
        folders = [folder for folder in folders if folder.endswith(".libs")]
    if not folders:
        return None
    # The library may as well have been in a folder of the build that is gone.
    others = (s.directory for s in steps if not (s.in_wheel or s.directory.endswith(tuple(f"/{f}" for f in folders))))
    if not found and not all(map(is_dir, others)):
        return None
    # Of two requirements for one distribution, the one that always applies counts.
    candidates = sorted((one for folder in folders for one in owners[folder]), key=lambda one: bool(one.condition))
    return Provider(tuple(dict.fromkeys(one.name for one in candidates)), tuple(folders), (candidates[0],))


def _may_install(distribution: str, folder: str, wheel: Contents) -> bool:
    """Tell whether the folder is named after a distribution, as host/lib and host.libs are after host or host-cu12."""
    parts = folder.split("/")
    top = canonicalize_name(parts[0].removesuffix(".libs"))
    exact = {top, *(canonicalize_name("-".join(parts[:length])) for length in range(2, len(parts) + 1))}
    if not (distribution in exact or distribution.startswith(f"{top}-")) or is_well_known(distribution):
        return False
    if distribution in exact - {top}:
        # Both are in one namespace package.
        return not any(place.path.startswith(f"{folder}/") for place in wheel.members)
    is_own = top == canonicalize_name(wheel.name.distribution)
    return not is_own and not any(place.path.startswith(f"{parts[0]}/") for place in wheel.members)
