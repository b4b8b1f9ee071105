"""Check a wheel's RECORD against its members."""

import hashlib
import posixpath
from collections.abc import Mapping

from wheelfix._model.codes import Code
from wheelfix._model.findings import Finding, warning
from wheelfix._model.text import abbreviate
from wheelfix._wheel.layout import MemberFile
from wheelfix._wheel.metadata import SIGNATURES, parse_record, record_hash
from wheelfix._wheel.zipread import Unpacker, ZipReader

_OTHER_ALGORITHMS = {"sha384", "sha512", "sha3_256", "sha3_384", "sha3_512", "blake2b", "blake2s"}


def check_record(data: bytes | None, name: str, files: Mapping[MemberFile, bytes], reader: ZipReader) -> list[Finding]:
    """Report the members that RECORD omits, gets wrong or lists in vain.

    `files` gives each member's SHA-256, and `name` is RECORD's own path.
    """
    rows = None if data is None else parse_record(data)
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
        return claimed.rstrip("=") == record_hash(digest, algorithm) and size in ("", str(file.entry.size))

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
