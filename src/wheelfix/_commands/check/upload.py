"""check --pypi: find what PyPI would reject in a wheel's name, zip, RECORD and metadata, without asking PyPI."""

import configparser
import io
import os
import re
from collections.abc import Iterator
from email.utils import parseaddr
from importlib import import_module
from typing import Any, cast
from urllib.parse import urlsplit

from packaging.metadata import InvalidMetadata, Metadata, RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from trove_classifiers import classifiers, deprecated_classifiers

from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, error, warning
from wheelfix._model.text import abbreviate, size_text
from wheelfix._wheel.installable import SCRIPT_GROUPS, read_entry_points
from wheelfix._wheel.pypi_rules import CONTROL_CHARACTERS, archive_violations
from wheelfix._wheel.wheel import Wheel

#: The platform tags that PyPI accepts.
_ARCHES = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_PLATFORM = re.compile(
    rf"""any | win32 | win_(amd64|arm64|ia64) | linux_armv[67]l
    | manylinux(1|2010)_(x86_64|i686) | manylinux2014_({_ARCHES}|ppc64)
    | manylinux_\d+_\d+_({_ARCHES}|ppc64|riscv64) | musllinux_\d+_\d+_({_ARCHES}|riscv64)
    | macosx_(10_\d+|(1[1-5]|2[6-9])_0)_(ppc|ppc64|i386|x86_64|arm64|intel|fat|fat3|fat64|universal|universal2)
    | ios_\d+_\d+_(arm64|x86_64)_iphone(os|simulator) | android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64)
    | pyemscripten_\d+_\d+_wasm32""",
    re.VERBOSE,
)
#: PyPI keeps METADATA in a file of the wheel's name plus ".metadata".
_LONGEST_NAME = 255 - len(".metadata")
_SUMMARY_LENGTH, _URL_LABEL_LENGTH, _VERSION_LENGTH = 512, 32, 128
_BEFORE_LICENCE_FILES = ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")
#: The newest metadata version that PyPI accepts. A newer `packaging` knows later ones, and an older one not this.
_NEWEST_VERSION = "2.5"
_ACCEPTED_VERSIONS = ("1.0", "1.1", "1.2", "2.1", "2.2", "2.3", "2.4", _NEWEST_VERSION)
_ATOM, _DOMAIN_LABEL = r"[^\s@.\"(),:;<>\[\\\]]+", r"[^\W_](?:(?:[^\W_]|-){0,61}[^\W_])?"
_EMAIL_ADDRESS = re.compile(rf"{_ATOM}(\.{_ATOM})*@({_DOMAIN_LABEL}\.)+{_DOMAIN_LABEL}(?<!\d)")
_RESERVED_DOMAINS = (".arpa", ".invalid", ".local", ".localhost", ".onion", ".test")


def upload_errors(wheel: Wheel) -> list[Finding]:
    """Find what PyPI would reject, size aside. Only PyPI knows if the name is the uploader's and the version unused."""
    return [*_archive_errors(wheel), *_metadata_errors(wheel)]


def _archive_errors(wheel: Wheel) -> Iterator[Finding]:
    """Find what PyPI rejects outside METADATA, apart from the file size limit, which varies by project."""
    # A repair copies any other wheel as it is.
    is_repairable = bool(wheel.binaries) and not wheel.name.for_other_system
    rewrite_remedy = (
        "a repair corrects this" if is_repairable else "build the wheel again, with a current build backend"
    )
    yield from _name_errors(wheel, rewrite_remedy)
    for problem, members in archive_violations(wheel).items():
        message = f"PyPI rejects {problem}" + (f": {abbreviate(members)}" if members[0] else "")
        remedy = "rename the file" if problem == CONTROL_CHARACTERS else rewrite_remedy
        yield error(Code.PYPI_ARCHIVE, message, file=members[0] or None, remedy=remedy)
    entries = wheel.reader.entries
    unpacked = sum(entry.size for entry in entries)
    if wheel.reader.size < limits.smallest_for_pypi(unpacked):
        largest = max(entries, key=lambda entry: entry.size - entry.compressed_size).name
        message = (
            f"PyPI takes the wheel for a zip bomb: it unpacks to {size_text(unpacked)}, "
            f"over {limits.PYPI_RATIO} times its size, mostly through {largest}"
        )
        remedy = rewrite_remedy if is_repairable else "compress that file before it goes into the wheel"
        yield error(Code.PYPI_ARCHIVE, message, file=largest, remedy=remedy)
    yield from _entry_point_errors(wheel)


def _name_errors(wheel: Wheel, rewrite_remedy: str) -> Iterator[Finding]:
    name, filename = wheel.name, os.path.basename(wheel.path)

    def rejection(problem: str, remedy: str) -> Finding:
        return error(Code.PYPI_NAME, f"PyPI rejects {problem}", file=filename, remedy=remedy)

    for platform in name.platforms:
        if not _PLATFORM.fullmatch(platform.lower()):
            is_repairable = platform.startswith("linux_") and wheel.binaries
            yield rejection(
                f"the platform tag {platform}", "repair the wheel" if is_repairable else "use another index"
            )
    if name.normalised != name:
        yield rejection(
            f"the file name: {name.distribution} must be spelt {name.normalised.distribution}", rewrite_remedy
        )
    if "+" in name.version:
        yield rejection(f"the local version {name.version}", "build a release whose version has no + part")
    if len(name.version) > _VERSION_LENGTH:
        yield rejection(f"a version of over {_VERSION_LENGTH} characters", "build a release with a shorter version")
    if name.variant:
        yield rejection(f"variant wheels, such as this one for {name.variant}", "use an index that takes variants")
    if len(filename) > _LONGEST_NAME:
        yield rejection(f"a file name of over {_LONGEST_NAME} characters", "give the wheel fewer tags")


def _entry_point_errors(wheel: Wheel) -> Iterator[Finding]:
    try:
        parser = read_entry_points(wheel)
    except (UnicodeDecodeError, configparser.Error):
        # `review_installability` reports this.
        return
    for group in filter(parser.has_section, SCRIPT_GROUPS):
        for script in parser[group]:
            if not re.fullmatch(r"[\w.-]+", script):
                member = wheel.dist_info_path("entry_points.txt")
                remedy = "use only letters, digits, dots, dashes and underscores"
                yield error(Code.PYPI_METADATA, f"PyPI rejects the script name {script!r}", file=member, remedy=remedy)


def _metadata_errors(wheel: Wheel) -> Iterator[Finding]:
    """Find the fields that PyPI rejects, and License-File entries whose file is missing."""
    folder = f"{wheel.name.stem}.dist-info"
    member = f"{folder}/METADATA"
    raw, unparsed = parse_email(wheel.read_metadata("METADATA") or b"")
    # PyPI drops the value that distutils and older setuptools write where a project gives none.
    raw = cast(RawMetadata, {field: value for field, value in raw.items() if value != "UNKNOWN"})
    if raw.get("metadata_version") in _BEFORE_LICENCE_FILES:
        # setuptools wrote this field before it was standard, and twine does not send it then.
        raw.pop("license_files", None)
    if raw.get("metadata_version") == _NEWEST_VERSION and "import_names" not in RawMetadata.__annotations__:
        message = f"METADATA was not checked: the installed packaging does not know version {_NEWEST_VERSION}"
        yield warning(Code.CHECK_SKIPPED, message, file=member, remedy="pip install --upgrade packaging")
        return
    problems = [f"the field {field} is unknown, repeated or malformed" for field in unparsed]
    problems += [
        *_core_metadata_problems(raw),
        *_pypi_field_problems(raw),
        *_address_problems(raw),
        *_classifier_problems(raw),
        *_requirement_problems(raw),
    ]
    names = {entry.name for entry in wheel.reader.entries}
    problems += [
        f"License-File names {path}, but there is no {folder}/licenses/{path}"
        for path in raw.get("license_files", ())
        if f"{folder}/licenses/{path}" not in names
    ]
    try:
        problems += _description_problems(raw)
    except ImportError:
        message = "PyPI rejects reStructuredText that does not render, and readme_renderer is not installed to try it"
        yield warning(Code.CHECK_SKIPPED, message, file=member, remedy="pip install readme_renderer")
    remedy = "correct the project's metadata, and build the wheel again"
    yield from (
        error(Code.PYPI_METADATA, f"PyPI rejects METADATA: {problem}", file=member, remedy=remedy)
        for problem in problems
    )


def _core_metadata_problems(raw: RawMetadata) -> list[str]:
    try:
        Metadata.from_raw(raw)
    except Exception as group:
        # Python 3.10 has no ExceptionGroup, so packaging raises a class of its own there.
        causes: list[InvalidMetadata] = getattr(group, "exceptions", [group])
        return sorted(" ".join(str(cause).split()) for cause in causes)
    return []


def _pypi_field_problems(raw: RawMetadata) -> Iterator[str]:
    if (version := raw.get("metadata_version")) and version not in _ACCEPTED_VERSIONS:
        yield f"Metadata-Version {version} is not among those that it accepts: {', '.join(_ACCEPTED_VERSIONS)}"
    if len(raw.get("summary", "")) > _SUMMARY_LENGTH:
        yield f"Summary has over {_SUMMARY_LENGTH} characters"
    if raw.get("license") and raw.get("license_expression"):
        yield "License and License-Expression exclude each other"
    for label in raw.get("project_urls", {}):
        if not 0 < len(label) <= _URL_LABEL_LENGTH:
            yield f"the Project-URL label {label!r} must have 1 to {_URL_LABEL_LENGTH} characters"


def _address_problems(raw: RawMetadata) -> Iterator[str]:
    urls = [*filter(None, [raw.get("home_page"), raw.get("download_url")]), *raw.get("project_urls", {}).values()]
    yield from (f"{url!r} is no http or https URL" for url in urls if not _is_web_address(url))
    for field in (raw.get("author_email", ""), raw.get("maintainer_email", "")):
        address = parseaddr(field)[1]
        if address and (not _EMAIL_ADDRESS.fullmatch(address) or address.lower().endswith(_RESERVED_DOMAINS)):
            yield f"{address!r} is no valid email address"


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and (parts.port is None or parts.port >= 0)
    except ValueError:
        return False


def _classifier_problems(raw: RawMetadata) -> Iterator[str]:
    for classifier in raw.get("classifiers", ()):
        if classifier in deprecated_classifiers:
            yield f"the classifier {classifier!r} is deprecated"
        elif classifier not in classifiers:
            yield f"the classifier {classifier!r} is not on its list, as the installed trove-classifiers has that"


def _requirement_problems(raw: RawMetadata) -> Iterator[str]:
    required = raw.get("requires_dist", [])
    for line in [*required, *raw.get("provides_dist", ()), *raw.get("obsoletes_dist", ())]:
        try:
            if Requirement(line).url:
                yield f"{line!r} is a direct reference to a URL"
        except (InvalidRequirement, RecursionError):
            # packaging has reported a wrong Requires-Dist.
            if line not in required:
                yield f"{line!r} is no valid requirement"


def _description_problems(raw: RawMetadata) -> list[str]:
    """Raises ImportError where the description is reStructuredText, the default, and its renderer is absent."""
    text, kind = raw.get("description", ""), raw.get("description_content_type") or "text/x-rst"
    if not text.strip() or kind.partition(";")[0].strip().lower() != "text/x-rst":
        return []
    renderer: Any = import_module("readme_renderer.rst")
    messages = io.StringIO()
    if renderer.render(text, stream=messages) is not None:
        return []
    reason = messages.getvalue().partition("\n")[0].replace("<string>:", "line ")
    return [f"the description does not render as reStructuredText ({reason}); is Description-Content-Type right?"]
