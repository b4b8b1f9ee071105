"""The licence texts of vendored libraries, as files under .dist-info/licenses/."""

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from wheelfix._loader.host import Host
from wheelfix._model.findings import Finding, note, some
from wheelfix._provenance.copyleft import copyleft, is_strong
from wheelfix._provenance.package import Package
from wheelfix._wheel.places import METADATA, Place
from wheelfix._wheel.wheel import Wheel

_COMMON = "/usr/share/common-licenses"
_LARGEST_TEXT = 8 << 20


class Licences:
    """Collects each distinct text once, under a name that nothing in the wheel has."""

    def __init__(self, wheel: Wheel, host: Host) -> None:
        self._host = host
        #: The files to add.
        self.files: dict[Place, bytes] = {}
        own = {place.path: member for place, member in wheel.members.items() if place.scheme == METADATA}
        self._folder = "licenses/vendored"
        while self._folder in own:
            self._folder += "_"
        self._taken = set(own)
        # An earlier repair's texts serve this one too.
        self._homes = {m.packed.sha256: path for path, m in own.items() if path.startswith(f"{self._folder}/")}
        self._packages: dict[Package, tuple[tuple[str, ...], str | None]] = {}
        self._common: dict[str, str | None] = {}
        # Old tools wrote one file of this name, which leaves no room for the folder.
        self._blocked = "licenses" in own

    def add(self, package: Package) -> tuple[str, ...]:
        """The paths under .dist-info of the package's texts, and of the common licences that they refer to."""
        if package not in self._packages:
            texts = [(os.path.basename(path), text) for path in package.texts if (text := _read(path))]
            paths = [self._store(package.name, name, text) for name, text in texts]
            referred = sorted({name for _, text in texts for name in _references(text)})
            paths += filter(None, map(self._store_common, referred))
            verdict = copyleft(package.licence, (text for _, text in texts))
            self._packages[package] = tuple(dict.fromkeys(paths)), verdict
        return self._packages[package][0]

    def _store_common(self, name: str) -> str | None:
        if name not in self._common:
            real = self._host.real(f"{_COMMON}/{name}") or self._host.real(f"{_COMMON}/{name.removesuffix('.0')}")
            text = _read(real) if real else b""
            self._common[name] = self._store("common-licenses", os.path.basename(real), text) if real and text else None
        return self._common[name]

    def _store(self, package: str, name: str, text: bytes) -> str:
        digest = hashlib.sha256(text).digest()
        if digest not in self._homes:
            base = self._folder.replace("licenses/", "licenses-") if self._blocked else self._folder
            folder = f"{base}/{_plain(package)}"
            while folder in self._taken or folder.endswith(".libs"):
                folder += "_"
            path = f"{folder}/{_plain(name)}"
            while path in self._taken:
                path += f"-{digest.hex()[:8]}"
            self._taken.add(path)
            self._homes[digest] = path
            self.files[Place(METADATA, path)] = text
        return self._homes[digest]

    def review(self, libraries: Mapping[str, Package | None]) -> Iterator[Finding]:
        """One note for all the libraries without a text, and one for all that look copyleft."""
        bare = {name: package for name, package in libraries.items() if not (package and self.add(package))}
        if bare:
            yield note(
                "no-licence",
                f"no licence text was found for {some(list(bare))}",
                library=next(iter(bare)),
                details=tuple(f"{name}: {_origin(package)}" for name, package in bare.items()),
                remedy="if it is not your own code, add its text to the project's license-files",
            )
        verdicts = {name: self._packages[package][1] for name, package in libraries.items() if package}
        bound = sorted(((n, v) for n, v in verdicts.items() if v), key=lambda pair: not is_strong(pair[1]))
        if bound:
            names = [f"{name} ({licence})" if len(licence) < 45 else name for name, licence in bound]
            yield note(
                "copyleft",
                f"{some(names, 2)} {'looks' if len(bound) == 1 else 'look'} copyleft; read the terms before publishing",
                library=bound[0][0],
                details=tuple(f"{name}: {licence}" for name, licence in bound),
            )


def _origin(package: Package | None) -> str:
    if package is None or package.purl is None:
        return "no package is known to own it"
    return f"the package {package.name} has none on this machine" + f"; it says {package.licence}" * bool(
        package.licence
    )


def _references(text: bytes) -> Iterator[str]:
    """Debian's copyright files point at common licences in place of quoting them, some as {GPL-2,MPL-1.1}."""
    if b"common-licenses/" not in text:
        return
    for match in re.findall(rb"common-licenses/(\{[\w.,+-]+|[\w.+-]+)", text):
        for name in match.decode().lstrip("{").split(","):
            if name := name.strip(".+"):
                yield name
            if name in ("LGPL", "LGPL-3", "LGPL-3.0"):
                # Version 3 is only a list of permissions on top of the GPL.
                yield "GPL-3"


def _plain(name: str) -> str:
    safe = (letter if letter.isascii() and (letter.isalnum() or letter in "._+-") else "_" for letter in name[:100])
    return "".join(safe).lstrip(".") or "_"


def _read(path: str) -> bytes:
    with suppress(OSError):
        if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_TEXT:
            with open(path, "rb", buffering=0) as file:
                return file.read()
    return b""
