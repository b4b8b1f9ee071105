"""Parse, write and verify RECORD."""

import base64
import codecs
import csv
import hashlib
import io
import posixpath
from collections.abc import Iterable, Iterator, Mapping

from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._wheel.layout import MemberFile
from wheelfix._wheel.metadata import SIGNATURES
from wheelfix._wheel.zipread import Unpacker, ZipReader

#: The hash algorithms that RECORD may use besides SHA-256.
_OTHER_ALGORITHMS = {"sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}


def parse_record(data: bytes) -> Iterator[list[str]]:
    """Yield RECORD's rows, with [] for a blank line. Raises UnicodeDecodeError or csv.Error."""
    return csv.reader(io.TextIOWrapper(io.BytesIO(data), "utf-8", newline=""))


def render_record(rows: Iterable[tuple[str, bytes, int]], own_name: str) -> bytes:
    """Return a RECORD for rows of member name, SHA-256 digest and size."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerows((name, _format_hash(digest), size) for name, digest, size in rows)
    writer.writerow((own_name, "", ""))
    return text.getvalue().encode()


def check_record(data: bytes | None, name: str, files: Mapping[MemberFile, bytes], reader: ZipReader) -> list[Finding]:
    """Warn of members that RECORD omits, of wrong hashes and sizes, and of rows that name no member.

    `files` gives each member's SHA-256, and `name` is RECORD's own path.
    """
    rows = None if data is None else _rows_by_path(data)
    if rows is None:
        problem = "is missing" if data is None else "is not rows of path, hash and size"
        return [warning(Code.WRONG_RECORD, f"{name} {problem}", file=name)]

    def matches(file: MemberFile, digest: bytes, claimed: str, size: str) -> bool:
        algorithm = claimed.partition("=")[0]
        if algorithm in _OTHER_ALGORITHMS:
            other = hashlib.new(algorithm)
            for piece in Unpacker(reader, file.entry):
                other.update(piece)
            digest = other.digest()
        elif algorithm != "sha256":
            return False
        return claimed.rstrip("=") == _format_hash(digest, algorithm) and size in ("", str(file.entry.size))

    unlisted = {name, *(posixpath.join(posixpath.dirname(name), signature) for signature in SIGNATURES)}
    omitted, changed = [], []
    for file, digest in files.items():
        row = rows.pop(file.written, None) or rows.pop(file.name, None)
        if file.name in unlisted:
            continue
        if row is None:
            omitted.append(file.name)
        elif not matches(file, digest, *row):
            changed.append(file.name)
    absent = [path for path in rows if not path.endswith("/") and path not in unlisted]
    problems = (("omits", omitted), ("has a wrong hash or size for", changed), ("lists absent files:", absent))
    return [
        warning(Code.WRONG_RECORD, f"RECORD {problem} {abbreviate(names)}", file=names[0])
        for problem, names in problems
        if names
    ]


def _rows_by_path(data: bytes) -> dict[str, tuple[str, str]] | None:
    """Map each path to its hash and size. Return None for a malformed RECORD."""
    rows: dict[str, tuple[str, str]] = {}
    try:
        for row in filter(None, parse_record(data.removeprefix(codecs.BOM_UTF8))):
            if len(row) != 3 or len(rows) > limits.MEMBERS:
                return None
            rows[row[0]] = row[1], row[2]
    except (UnicodeDecodeError, csv.Error):
        return None
    return rows


def _format_hash(digest: bytes, algorithm: str = "sha256") -> str:
    return f"{algorithm}={base64.urlsafe_b64encode(digest).rstrip(b'=').decode()}"
