"""Plan the files that a repair adds to .dist-info: the licence texts, and the SBOM with the record in it."""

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
from wheelfix._stages.plan.links import PlacedBinary
from wheelfix._wheel.contents import Contents
from wheelfix._wheel.layout import name_of
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import METADATA, Place


class LicenceFolder:
    """Collects each distinct text once, under a name that nothing in the wheel has."""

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
        # Old tools wrote one file of this name, which leaves no room for the folder.
        self._blocked = "licenses" in own

    def add(self, package: Package, texts: LicenceTexts) -> tuple[str, ...]:
        """Add a package's texts, and return their paths under .dist-info."""
        paths = [self._store(package.name, text.name, text.content) for text in texts.own]
        paths += [self._store("common-licenses", text.name, text.content) for text in texts.common]
        return tuple(dict.fromkeys(paths))

    def _store(self, package: str, name: str, text: bytes) -> str:
        digest = hashlib.sha256(text).digest()
        if digest not in self._path_by_digest:
            base = self._folder.replace("licenses/", "licenses-") if self._blocked else self._folder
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


def review_licences(
    libraries: Mapping[str, Package | None], texts: Mapping[Package, LicenceTexts]
) -> Iterator[Finding]:
    """Give one note each for the files that are held back, the libraries without a text, and the copyleft ones."""
    if held := sorted({file for found in texts.values() for file in found.passed_over}):
        others = f", and {count(len(held) - 1, 'more file')}" if held[1:] else ""
        yield note(
            Code.LICENCE_PASSED_OVER,
            f"passed over {held[0].path}, which is {held[0].reason}{others}",
            file=held[0].path,
            details=tuple(f"{path} is {reason}" for path, reason in held),
            remedy="if a real licence text was passed over, add it to the project's license-files",
        )
    bare = {name: package for name, package in libraries.items() if not (package and texts[package].own)}
    if bare:
        yield note(
            Code.NO_LICENCE,
            f"no licence text was found for {abbreviate(list(bare))}",
            library=next(iter(bare)),
            details=tuple(f"{name}: {_origin(package, texts)}" for name, package in bare.items()),
            remedy="if it is not your own code, add its text to the project's license-files",
        )
    verdicts = {name: texts[package].copyleft for name, package in libraries.items() if package}
    declared = {name for name, package in libraries.items() if package and package.licence}
    # A mere mention in a text is the weakest evidence, so it comes last.
    bound = [(name, licence) for name, licence in verdicts.items() if licence]
    bound.sort(key=lambda pair: (not is_strong(pair[1]), pair[0] not in declared))
    if bound:
        names = [f"{name} ({licence})" if len(licence) < 45 else name for name, licence in bound]
        verb = "looks" if len(bound) == 1 else "look"
        yield note(
            Code.COPYLEFT,
            f"{abbreviate(names, 2)} {verb} copyleft; read the terms before publishing",
            library=bound[0][0],
            details=tuple(f"{name}: {licence}" for name, licence in bound),
        )


def _safe_name(name: str) -> str:
    safe = (letter if letter.isascii() and (letter.isalnum() or letter in "._+-") else "_" for letter in name[:100])
    return "".join(safe).lstrip(".") or "_"


def _origin(package: Package | None, texts: Mapping[Package, LicenceTexts]) -> str:
    if package and texts[package].passed_over:
        return "each file that was found for it is passed over"
    if package is None or package.purl is None:
        return "no package is known to own it"
    declared = f"; it says {package.licence}" if package.licence else ""
    return f"the package {package.name} has none on this machine{declared}"


def provenance_files(
    wheel: Contents,
    name: WheelName,
    graph: Graph,
    copies: Sequence[PlacedBinary],
    data: Mapping[Place, DataFile],
    root: str,
    facts: Inspection,
    record: Sequence[Property],
    history: History,
) -> tuple[dict[Place, bytes], list[Finding]]:
    """Describe the vendored libraries, the data and this repair's `record`, after what earlier repairs recorded."""
    folder, shipped = LicenceFolder(wheel), []
    parts: list[tuple[Binary | None, Place, str]] = [(item.binary, item.place, item.binary.key) for item in copies]
    parts += ((None, place, file.source) for place, file in data.items())
    for binary, place, key in parts:
        package = facts.packages.get(key)
        texts = folder.add(package, facts.licences[package]) if package else ()
        member = name_of(place, name.stem, root)
        shipped.append(Shipped(binary, member, facts.source_digests[key], package, texts))
    files = folder.files
    if sbom := render_sbom(wheel.name, graph, shipped, record, history):
        files[Place(METADATA, SBOM_PATH)] = sbom
    libraries = {item.binary.label: item.package for item in shipped if item.binary and item.binary.host_path}
    # One file stands for all the data of its package.
    by_package = {item.package: item.member for item in reversed(shipped) if not item.binary}
    libraries |= {member: package for package, member in by_package.items() if package not in libraries.values()}
    return files, list(review_licences(libraries, facts.licences))
