"""Parse and write WHEEL, METADATA, RECORD and variant.json."""

import base64
import csv
import io
import json
import re
from collections.abc import Iterable
from email.parser import HeaderParser
from typing import NamedTuple

from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import Finding, error, warning
from wheelfix._wheel.names import WheelName

Fields = tuple[tuple[str, str], ...]
SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_SPELLING = {key.lower(): key for key in ("Wheel-Version", "Generator", "Root-Is-Purelib", "Tag", "Build")}
#: The name of a field, and the rest of it with its continuation lines.
_FIELD = re.compile(r"^([!-9;-~]+)[ \t]*(:.*(?:\n[ \t].*)*)", re.MULTILINE)


class WheelInfo(NamedTuple):
    """The parsed WHEEL file."""

    root_is_purelib: bool
    fields: Fields

    def render(self, name: WheelName, root_is_purelib: bool) -> bytes:
        """Write the WHEEL file for a wheel of this name, keeping the fields that a repair does not change."""
        fields = [field for field in self.fields if field[0] not in ("Root-Is-Purelib", "Tag", "Build")]
        fields.append(("Root-Is-Purelib", str(root_is_purelib).lower()))
        fields += [("Build", name.build)] if name.build else []
        fields += [("Tag", tag) for tag in name.tags]
        return "".join(f"{key}: {value}\n" for key, value in fields).encode()


def values(fields: Fields, key: str) -> list[str]:
    """Return every value of a field, ignoring the key's case."""
    return [value for name, value in fields if name.lower() == key.lower()]


def header_lines(data: bytes, whole: bool) -> int:
    """Count the header lines without parsing them. With `whole`, as for WHEEL, count past blank lines too."""
    blank = None if whole else re.search(rb"\n\r?\n", data)
    header = data[: blank.start()] if blank else data
    return header.count(b"\n") + header.count(b"\r") - header.count(b"\r\n")


def parse_fields(text: str) -> Fields:
    """Parse the header of an email-style file as pip does, joining folded lines."""
    fields = HeaderParser().parsestr(text).items()
    return tuple((key, re.sub(r"\r?\n[ \t]+", " ", value).strip()) for key, value in fields)


def parse_wheel_info(data: bytes, member: str, name: WheelName) -> tuple[WheelInfo, list[Finding]]:
    """Parse WHEEL, and warn of anything that installers reject or disagree on."""

    def bad(problem: str, remedy: str = "rebuild the wheel, or correct that file") -> BadWheelError:
        return BadWheelError(error(Code.BAD_METADATA, f"{member} {problem}", file=member, remedy=remedy))

    # PowerShell's > writes UTF-16.
    is_wide = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError:
        raise bad("is not UTF-8") from None
    # The parser stops at a blank or stray line, but tags that a script appended after one are still meant as tags.
    lines = re.split(r"\r\n?|\n", text.rstrip())
    written = _FIELD.findall("\n".join(filter(str.strip, lines)).lstrip())
    parsed = parse_fields("\n".join(key + rest for key, rest in written))
    fields = tuple((_SPELLING.get(key.lower(), key), value) for key, value in parsed)
    versions = set(values(fields, "Wheel-Version"))
    if len(versions) != 1:
        raise bad("needs exactly one Wheel-Version")
    if not re.fullmatch(r"[01](\.\d+)*", version := versions.pop()):
        raise bad(f"has Wheel-Version {version}, and none after 1.x is known", "look for a newer wheelfix")
    roots = values(fields, "Root-Is-Purelib")
    meanings = {root.lower() for root in roots}
    if len(meanings) > 1 or not meanings <= {"true", "false"}:
        raise bad(f"has Root-Is-Purelib: {', '.join(roots)}, which is not one of true and false")

    findings = []
    if is_wide or data.startswith(b"\xef\xbb\xbf"):
        findings.append(warning(Code.WHEEL_BOM, f"{member} starts with a BOM, which pip rejects", file=member))
    if roots not in (["true"], ["false"]):
        message = f"{member} does not say Root-Is-Purelib plainly as true or false, so installers disagree"
        findings.append(warning(Code.WHEEL_FILE_UNTIDY, message, file=member))
    if not all(re.match(r"[!-9;-~]+:|[ \t]+\S", line) for line in lines):
        message = f"{member} has a line that is no field, and installers stop reading there"
        findings.append(warning(Code.WHEEL_FILE_UNTIDY, message, file=member))
    if (tags := set(values(fields, "Tag"))) != set(name.tags):
        message = f"{member} and the file name give different tags; installers go by the name"
        details = tuple(f"only in WHEEL: {tag}" for tag in sorted(tags - set(name.tags)))
        details += tuple(f"only in the name: {tag}" for tag in name.tags if tag not in tags)
        findings.append(warning(Code.TAGS_DIFFER, message, file=member, details=details))
    return WheelInfo(meanings == {"true"}, fields), findings


def record_hash(digest: bytes, algorithm: str = "sha256") -> str:
    """Format a digest as RECORD spells it: ALGORITHM=URLSAFE_BASE64."""
    text = base64.urlsafe_b64encode(digest).rstrip(b"=").decode()
    return f"{algorithm}={text}"


def parse_record(data: bytes) -> dict[str, tuple[str, str]] | None:
    """Return each path's hash and size, or None if the file is not a RECORD."""
    rows: dict[str, tuple[str, str]] = {}
    try:
        for row in filter(None, csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=""))):
            if len(row) != 3 or len(rows) > limits.MEMBERS:
                return None
            rows[row[0]] = row[1], row[2]
    except (UnicodeDecodeError, csv.Error):
        return None
    return rows


def render_record(rows: Iterable[tuple[str, bytes, int]], own_name: str) -> bytes:
    """Write RECORD from rows of name, SHA-256 and size."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows((name, record_hash(digest), size) for name, digest, size in rows)
    writer.writerow((own_name, "", ""))
    return text.getvalue().encode()


def declared_isa_level(name: WheelName, data: bytes | None) -> int:
    """Return the x86-64 level that installers ensure for this variant, of which 1 is the baseline.

    Without variant.json, what looked like a label is only a fault in the file name, and that raises BadWheelError.
    """
    if data is None:
        message = f"{name} is not a wheel's name: {name.variant} is no variant label, since there is no variant.json"
        remedy = "give it back the name that its build gave it: NAME-VERSION-PYTHON-ABI-PLATFORM.whl"
        raise BadWheelError(error(Code.BAD_NAME, message, file=str(name), remedy=remedy))
    try:
        levels = json.loads(data)["variants"][name.variant]["x86_64"]["level"]
        # A system needs to meet only one of a feature's values.
        return min(int(level[1]) if re.fullmatch("v[1-4]", level) else 1 for level in levels)
    except (ValueError, LookupError, TypeError, RecursionError):
        return 1
