"""The licences of GCC's runtime libraries, which packages give only along with that of the compiler."""

import re

from wheelfix._provenance.package import Package

#: From the headers of each library's source. libquadmath comes from glibc, and has no exception.
_LICENCES = {
    **dict.fromkeys(
        ("libatomic", "libgcc_s", "libgfortran", "libgomp", "libitm", "libstdc++"),
        "GPL-3.0-or-later WITH GCC-exception-3.1",
    ),
    "libquadmath": "LGPL-2.1-or-later",
}


def with_runtime_licence(package: Package, library: str) -> Package:
    """Give a packaged GCC runtime its own licence. `library` is the file's name, which a repair may have hashed."""
    licence = _LICENCES.get(re.split(r"[-.]", library)[0])
    # A wheel that bundles a runtime declares the licence of its own code. Any other such package has a namesake.
    is_gcc = package.purl and (package.purl.startswith("pkg:pypi/") or "GPL" in (package.licence or "GPL"))
    return package._replace(licence=licence, other_licences=()) if licence and is_gcc else package
