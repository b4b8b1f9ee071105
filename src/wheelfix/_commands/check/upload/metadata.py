"""What PyPI rejects in METADATA: all that `packaging` does, and some rules of its own."""

import io
import re
from collections.abc import Iterator
from email.utils import parseaddr
from typing import Any, cast
from urllib.parse import urlsplit

from packaging.metadata import InvalidMetadata, Metadata, RawMetadata, parse_email
from packaging.requirements import InvalidRequirement, Requirement
from trove_classifiers import classifiers, deprecated_classifiers

from wheelfix._model.findings import Finding, error, warning
from wheelfix._wheel.wheel import Wheel

_SUMMARY_LENGTH, _LABEL_LENGTH = 512, 32
_BEFORE_LICENCE_FILES = ("1.0", "1.1", "1.2", "2.0", "2.1", "2.2", "2.3")
#: PyPI takes this version, which the oldest `packaging` that wheelfix works with does not know.
_NEWEST_VERSION = "2.5"
_ATOM, _LABEL = r"[^\s@.\"(),:;<>\[\\\]]+", r"[^\W_](?:(?:[^\W_]|-){0,61}[^\W_])?"
_ADDRESS = re.compile(rf"{_ATOM}(\.{_ATOM})*@({_LABEL}\.)+{_LABEL}(?<!\d)")
_RESERVED_DOMAINS = (".arpa", ".invalid", ".local", ".localhost", ".onion", ".test")


def metadata_faults(wheel: Wheel) -> Iterator[Finding]:
    """Find the fields that PyPI rejects, and the licence files that they name in vain."""
    folder = f"{wheel.name.stem}.dist-info"
    member = f"{folder}/METADATA"
    raw, unparsed = parse_email(wheel.read_metadata("METADATA") or b"")
    # PyPI drops the value that distutils and older setuptools write where a project gives none.
    raw = cast(RawMetadata, {field: value for field, value in raw.items() if value != "UNKNOWN"})
    if raw.get("metadata_version") in _BEFORE_LICENCE_FILES:
        # setuptools wrote this field before it was standard, and twine does not send it then.
        raw.pop("license_files", None)
    if raw.get("metadata_version") == _NEWEST_VERSION and not hasattr(Metadata, "import_names"):
        message = f"METADATA was not checked: the installed packaging does not know version {_NEWEST_VERSION}"
        yield warning("check-skipped", message, file=member, remedy="pip install --upgrade packaging")
        return
    problems = [f"the field {field} is unknown, repeated or malformed" for field in unparsed]
    problems += [*_by_the_standard(raw), *_by_pypi(raw), *_addresses(raw), *_classifiers(raw), *_requirements(raw)]
    names = {entry.name for entry in wheel.reader.entries}
    problems += [
        f"License-File names {path}, but there is no {folder}/licenses/{path}"
        for path in raw.get("license_files", ())
        if f"{folder}/licenses/{path}" not in names
    ]
    try:
        problems += _description(raw)
    except ImportError:
        message = "PyPI rejects reStructuredText that does not render, and readme_renderer is not installed to try it"
        yield warning("check-skipped", message, file=member, remedy="pip install readme_renderer")
    remedy = "correct the project's metadata, and build the wheel again"
    yield from (error("pypi-metadata", f"PyPI rejects METADATA: {one}", file=member, remedy=remedy) for one in problems)


def _by_the_standard(raw: RawMetadata) -> list[str]:
    try:
        Metadata.from_raw(raw)
    except Exception as group:
        # Python 3.10 has no ExceptionGroup, so packaging raises a class of its own there.
        causes: list[InvalidMetadata] = getattr(group, "exceptions", [group])
        return sorted(" ".join(str(cause).split()) for cause in causes)
    return []


def _by_pypi(raw: RawMetadata) -> Iterator[str]:
    if len(raw.get("summary", "")) > _SUMMARY_LENGTH:
        yield f"Summary has over {_SUMMARY_LENGTH} characters"
    if raw.get("license") and raw.get("license_expression"):
        yield "License and License-Expression exclude each other"
    for label in raw.get("project_urls", {}):
        if not 0 < len(label) <= _LABEL_LENGTH:
            yield f"the Project-URL label {label!r} must have 1 to {_LABEL_LENGTH} characters"


def _addresses(raw: RawMetadata) -> Iterator[str]:
    urls = [*filter(None, [raw.get("home_page"), raw.get("download_url")]), *raw.get("project_urls", {}).values()]
    yield from (f"{url!r} is no http or https URL" for url in urls if not _is_web_address(url))
    for field in (raw.get("author_email", ""), raw.get("maintainer_email", "")):
        address = parseaddr(field)[1]
        if address and (not _ADDRESS.fullmatch(address) or address.lower().endswith(_RESERVED_DOMAINS)):
            yield f"{address!r} is no valid email address"


def _is_web_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and (parts.port is None or parts.port >= 0)
    except ValueError:
        return False


def _classifiers(raw: RawMetadata) -> Iterator[str]:
    for classifier in raw.get("classifiers", ()):
        if classifier in deprecated_classifiers:
            yield f"the classifier {classifier!r} is deprecated"
        elif classifier not in classifiers:
            yield f"the classifier {classifier!r} is not on its list, as the installed trove-classifiers has that"


def _requirements(raw: RawMetadata) -> Iterator[str]:
    required = raw.get("requires_dist", [])
    for line in [*required, *raw.get("provides_dist", ()), *raw.get("obsoletes_dist", ())]:
        try:
            if Requirement(line).url:
                yield f"{line!r} is a direct reference to a URL"
        except (InvalidRequirement, RecursionError):
            # packaging has reported a wrong Requires-Dist.
            if line not in required:
                yield f"{line!r} is no valid requirement"


def _description(raw: RawMetadata) -> list[str]:
    """Raises ImportError where the description is reStructuredText, the default, and its renderer is absent."""
    text, kind = raw.get("description", ""), raw.get("description_content_type") or "text/x-rst"
    if not text.strip() or kind.partition(";")[0].strip().lower() != "text/x-rst":
        return []
    from importlib import import_module

    renderer: Any = import_module("readme_renderer.rst")
    complaints = io.StringIO()
    if renderer.render(text, stream=complaints) is not None:
        return []
    reason = complaints.getvalue().partition("\n")[0].replace("<string>:", "line ")
    return [f"the description does not render as reStructuredText ({reason}); is Description-Content-Type right?"]
