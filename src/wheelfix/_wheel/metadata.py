"""Parse WHEEL, METADATA and variant.json, and write WHEEL."""

import json
import re
from email.parser import HeaderParser
from typing import NamedTuple

from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import Finding, error, warning
from wheelfix._wheel.names import WheelName

#: The header fields of WHEEL or METADATA, as names and values in file order.
Fields = tuple[tuple[str, str], ...]
#: RECORD's signature files, which it does not list.
SIGNATURES = ("RECORD.jws", "RECORD.p7s")
_CANONICAL_KEYS = {key.lower(): key for key in ("Wheel-Version", "Generator", "Root-Is-Purelib", "Tag", "Build")}
#: Captures a field's name, then the colon and value with any continuation lines.
_FIELD = re.compile(r"^([!-9;-~]+)[ \t]*(:.*(?:\n[ \t].*)*)", re.MULTILINE)


class WheelInfo(NamedTuple):
    """The parsed WHEEL file."""

    root_is_purelib: bool
    fields: Fields

    def render(self, name: WheelName, root_is_purelib: bool) -> bytes:
        """Return WHEEL with new tags, build number and Root-Is-Purelib. Other fields are kept."""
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
    is_utf16 = data.startswith((b"\xff\xfe", b"\xfe\xff"))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8-sig")
    except UnicodeDecodeError:
        raise bad("is not UTF-8") from None
    # The parser stops at a blank or stray line, but tags that a script appended after one are still meant as tags.
    lines = re.split(r"\r\n?|\n", text.rstrip())
    written = _FIELD.findall("\n".join(filter(str.strip, lines)).lstrip())
    parsed = parse_fields("\n".join(key + rest for key, rest in written))
    fields = tuple((_CANONICAL_KEYS.get(key.lower(), key), value) for key, value in parsed)
    versions = set(values(fields, "Wheel-Version"))
    if len(versions) != 1:
        raise bad("needs exactly one Wheel-Version")
    if not re.fullmatch(r"[01](\.\d+)*", version := versions.pop()):
        raise bad(f"has Wheel-Version {version}, and none after 1.x is known", "look for a newer wheelfix")
    purelib_values = values(fields, "Root-Is-Purelib")
    lowercased = {value.lower() for value in purelib_values}
    if len(lowercased) > 1 or not lowercased <= {"true", "false"}:
        raise bad(f"has Root-Is-Purelib: {', '.join(purelib_values)}, which is not one of true and false")

    findings = []
    if is_utf16 or data.startswith(b"\xef\xbb\xbf"):
        findings.append(warning(Code.WHEEL_BOM, f"{member} starts with a BOM, which pip rejects", file=member))
    if purelib_values not in (["true"], ["false"]):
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
    return WheelInfo(lowercased == {"true"}, fields), findings


def declared_isa_level(name: WheelName, data: bytes | None) -> int:
    """Return the x86-64 microarchitecture level that a variant wheel requires. 1 is the baseline.

    `data` is variant.json. Without it, the supposed variant label is a malformed file name: BadWheelError.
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
