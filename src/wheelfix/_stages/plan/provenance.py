"""Plan the files that a repair adds to .dist-info: the licence texts, and the SBOM that records the repair."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence

from wheelfix._loader.graph import Binary, DataFile, Graph
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, note
from wheelfix._model.text import abbreviate, count
from wheelfix._provenance.copyleft import is_strong
from wheelfix._provenance.history import SBOM_PATH, History
from wheelfix._provenance.licences import LicenceTexts
from wheelfix._provenance.package import Package
from wheelfix._provenance.sbom import Property, Shipped, render_sbom
from wheelfix._stages.inspect.stage import Inspection
from wheelfix._stages.plan.edits import PlacedBinary
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import METADATA, Place


def provenance_files(
    wheel: Contents,
    name: WheelName,
    graph: Graph,
    copies: Sequence[PlacedBinary],
    data: Mapping[Place, DataFile],
    root_scheme: str,
    inspection: Inspection,
    record: Sequence[Property],
    history: History,
) -> tuple[dict[Place, bytes], list[Finding]]:
    """Return the licence texts and the SBOM. `record` holds this repair's decisions, and `history` earlier ones."""
    folder, shipped = _LicenceFolder(wheel), []
    parts: list[tuple[Binary | None, Place, str]] = [(item.binary, item.place, item.binary.key) for item in copies]
    parts += ((None, place, file.source) for place, file in data.items())
    for binary, place, key in parts:
        package = inspection.packages.get(key)
        texts = folder.add(package, inspection.licences[package]) if package else ()
        member = name_of(place, name.stem, root_scheme)
        shipped.append(Shipped(binary, member, inspection.source_digests[key], package, texts))
    files = folder.files
    if sbom := render_sbom(wheel.name, graph, shipped, record, history):
        files[Place(METADATA, SBOM_PATH)] = sbom
    libraries = {item.binary.label: item.package for item in shipped if item.binary and item.binary.host_path}
    # Report a package's data once, under its first file.
    by_package = {item.package: item.member for item in reversed(shipped) if not item.binary}
    libraries |= {member: package for package, member in by_package.items() if package not in libraries.values()}
    return files, list(_review_licences(libraries, inspection.licences))


class _LicenceFolder:
    """The vendored licence texts. Each distinct text is stored once, at a path that no member has."""

    def __init__(self, wheel: Contents) -> None:
        #: The files to add.
        self.files: dict[Place, bytes] = {}
        own = {place.path: member for place, member in wheel.members.items() if place.scheme == METADATA}
        self._folder = "licenses/vendored"
        while self._folder in own:
            self._folder += "_"
        self._taken = set(own)
        # Reuse the texts that an earlier repair shipped.
        self._path_by_digest = {m.packed.sha256: path for path, m in own.items() if path.startswith(f"{self._folder}/")}
        # Old build tools wrote a file named `licenses`, so no folder can have that name.
        self._licenses_is_a_file = "licenses" in own

    def add(self, package: Package, texts: LicenceTexts) -> tuple[str, ...]:
        """Add a package's texts, and return their paths under .dist-info."""
        paths = [self._store(package.name, text.name, text.content) for text in texts.own]
        paths += [self._store("common-licenses", text.name, text.content) for text in texts.common]
        return tuple(dict.fromkeys(paths))

    def _store(self, package: str, name: str, text: bytes) -> str:
        digest = hashlib.sha256(text).digest()
        if digest not in self._path_by_digest:
            base = self._folder.replace("licenses/", "licenses-") if self._licenses_is_a_file else self._folder
            folder = f"{base}/{_safe_name(package)}"
            while folder in self._taken or folder.endswith(".libs"):
                folder += "_"
            path = f"{folder}/{_safe_name(name)}"
            while path in self._taken:
                path += f"-{digest.hex()[:8]}"
            self._taken.add(path)
            self._path_by_digest[digest] = path
            self.files[Place(METADATA, path)] = text
        return self._path_by_digest[digest]


def _review_licences(
    libraries: Mapping[str, Package | None], texts: Mapping[Package, LicenceTexts]
) -> Iterator[Finding]:
    """Give one note each for skipped licence files, libraries without a licence text, and copyleft libraries."""
    if skipped := sorted({file for found in texts.values() for file in found.passed_over}):
        others = f", and {count(len(skipped) - 1, 'more file')}" if skipped[1:] else ""
        yield note(
            Code.LICENCE_PASSED_OVER,
            f"passed over {skipped[0].path}, which is {skipped[0].reason}{others}",
            file=skipped[0].path,
            details=tuple(f"{path} is {reason}" for path, reason in skipped),
            remedy="if a real licence text was passed over, add it to the project's license-files",
        )
    without_text = {name: package for name, package in libraries.items() if not (package and texts[package].own)}
    if without_text:
        yield note(
            Code.NO_LICENCE,
            f"no licence text was found for {abbreviate(list(without_text))}",
            library=next(iter(without_text)),
            details=tuple(f"{name}: {_why_no_text(package, texts)}" for name, package in without_text.items()),
            remedy="if it is not your own code, add its text to the project's license-files",
        )
    verdicts = {name: texts[package].copyleft for name, package in libraries.items() if package}
    declared = {name for name, package in libraries.items() if package and package.licence}
    # Strong copyleft comes first. A licence that the package declares is better evidence than a mention in a text.
    copyleft_libraries = [(name, licence) for name, licence in verdicts.items() if licence]
    copyleft_libraries.sort(key=lambda pair: (not is_strong(pair[1]), pair[0] not in declared))
    if copyleft_libraries:
        names = [f"{name} ({licence})" if len(licence) < 45 else name for name, licence in copyleft_libraries]
        verb = "looks" if len(copyleft_libraries) == 1 else "look"
        yield note(
            Code.COPYLEFT,
            f"{abbreviate(names, 2)} {verb} copyleft; read the terms before publishing",
            library=copyleft_libraries[0][0],
            details=tuple(f"{name}: {licence}" for name, licence in copyleft_libraries),
        )


def _safe_name(name: str) -> str:
    safe = (letter if letter.isascii() and (letter.isalnum() or letter in "._+-") else "_" for letter in name[:100])
    return "".join(safe).lstrip(".") or "_"


def _why_no_text(package: Package | None, texts: Mapping[Package, LicenceTexts]) -> str:
    if package and texts[package].passed_over:
        return "each file that was found for it is passed over"
    if package is None or package.purl is None:
        return "no package is known to own it"
    declared = f"; it says {package.licence}" if package.licence else ""
    return f"the package {package.name} has none on this machine{declared}"
