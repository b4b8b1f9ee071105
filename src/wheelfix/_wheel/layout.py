"""Turn a zip's entries into normalised file names and install locations."""

import posixpath
import re
import stat
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from packaging.utils import canonicalize_name, canonicalize_version

from wheelfix._model import limits
from wheelfix._model.codes import Code
from wheelfix._model.errors import BadWheelError
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.text import abbreviate
from wheelfix._wheel import zipread
from wheelfix._wheel.names import WheelName
from wheelfix._wheel.places import METADATA, SCHEMES, Place
from wheelfix._wheel.zipread import ZipEntry, ZipLimitError, ZipReader
from wheelfix._wheel.zipwrite import read_timestamp

#: A name that may need to be normalised or refused.
_IRREGULAR_NAME = re.compile(r"[\\\0-\x1f\x7f-\x9f\u2028\u2029]|//|(?:^|/)\.\.?(?:/|$)|^/|^\w:/")
_MAX_SYMLINK_HOPS = 40
#: The severity and message for each irregularity that is corrected on reading.
_IRREGULARITIES = {
    Code.BACKSLASH_NAMES: (warning, "backslashes in names are read as slashes"),
    Code.UNTIDY_NAMES: (note, "./ and // in names are dropped"),
    Code.FOLDER_ENTRIES: (warning, "installers take a folder entry without a final slash for a file"),
    Code.CONTROL_CHARACTERS: (warning, "PyPI rejects control characters in names"),
    Code.NAME_ENCODING: (warning, "names that the zip does not mark as UTF-8 are read as UTF-8"),
    Code.UNICODE_PATH: (warning, "only some installers read names from a Unicode Path field"),
    Code.ZIP_FEATURES: (note, "PyPI rejects data descriptors, bzip2 and LZMA"),
    Code.BAD_DATES: (note, "impossible dates are read as 1980-01-01"),
    Code.SYMLINK_ENTRIES: (warning, "installers write a symlink as a text file, so it stands for a copy"),
}


class MemberFile(NamedTuple):
    """A file of the wheel: its normalised name, its name as written, and the entry that holds its bytes."""

    name: str
    written: str
    entry: ZipEntry


def list_files(reader: ZipReader, wheel: WheelName) -> tuple[list[MemberFile], list[Finding]]:
    """List the regular files, with .dist-info and .data spelt as in the file name. Names may still repeat."""
    irregular: defaultdict[Code, list[str]] = defaultdict(list)
    symlinks: dict[str, str] = {}
    files = []
    for entry in reader.entries:
        if len(entry.name) > limits.NAME_DEPTH:
            _check_length(entry.name)
        name = _normalise_name(entry.name, irregular) if _IRREGULAR_NAME.search(entry.name) else entry.name
        if entry.flags & zipread.DATA_DESCRIPTOR or entry.method not in (zipread.STORED, zipread.DEFLATED):
            irregular[Code.ZIP_FEATURES].append(name)
        if entry.name.endswith(("/", "\\")) or (stat.S_ISDIR(entry.mode) and not entry.size):
            if entry.size:
                raise _bad_wheel(Code.BAD_MEMBER, f"{entry.name} is named as a folder but has content", entry.name)
            if not entry.name.endswith(("/", "\\")):
                irregular[Code.FOLDER_ENTRIES].append(name)
            continue
        if not name:
            raise _bad_wheel(Code.BAD_MEMBER, f"the member {entry.name!r} has no name", entry.name)
        if entry.offset in reader.renamed:
            irregular[Code.UNICODE_PATH].append(name)
        elif not entry.flags & zipread.UTF8 and not name.isascii() and entry.name.encode() == entry.raw_name:
            irregular[Code.NAME_ENCODING].append(name)
        if not read_timestamp(entry.time, entry.date):
            irregular[Code.BAD_DATES].append(name)
        if stat.S_ISLNK(entry.mode) and entry.size <= 4096:
            target = reader.read(entry).decode("utf-8", "replace")
            if symlinks.setdefault(name, target) != target:
                raise _bad_wheel(Code.DUPLICATE_MEMBER, f"two symlinks named {name} differ", name)
            irregular[Code.SYMLINK_ENTRIES].append(name)
        else:
            files.append(MemberFile(name, entry.name, entry))
    if symlinks:
        files += _expand_symlinks(files, symlinks)
    findings = [
        _IRREGULARITIES[code][0](code, f"{_IRREGULARITIES[code][1]}: {abbreviate(names)}", file=names[0])
        for code, names in irregular.items()
    ]
    return _normalise_folders(files, wheel, findings), findings


def place_of(name: str, stem: str, root_scheme: str) -> Place:
    """Return the install location of a zip member, given the wheel's NAME-VERSION and root scheme."""
    top, slash, rest = name.partition("/")
    if slash and top == f"{stem}.dist-info":
        return Place(METADATA, rest)
    if not slash or top != f"{stem}.data":
        return Place(root_scheme, name)
    scheme, _, path = rest.partition("/")
    if scheme not in SCHEMES or not path:
        remedy = f"move it under one of {', '.join(SCHEMES)}"
        raise _bad_wheel(Code.BAD_MEMBER, f"{name} is in no folder that installers know", name, remedy)
    if scheme in ("purelib", "platlib") and path.startswith(f"{stem}.dist-info/"):
        raise _bad_wheel(Code.BAD_MEMBER, f"{name} would be installed into the wheel's own .dist-info folder", name)
    return Place(scheme, path)


def name_of(place: Place, stem: str, root_scheme: str) -> str:
    """Return the zip member name for an install location. This is the inverse of `place_of`."""
    if place.scheme == METADATA:
        return f"{stem}.dist-info/{place.path}"
    # At the top of the zip, installers would mistake it for the wheel's own .dist-info or .data folder.
    is_reserved = place.path.partition("/")[0].endswith((".dist-info", ".data")) and "/" in place.path
    return place.path if place.scheme == root_scheme and not is_reserved else f"{stem}.data/{place.scheme}/{place.path}"


def folders_of(paths: Iterable[str]) -> set[str]:
    """Return every folder above these paths."""
    folders: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in folders:
            folders.add(path)
    return folders


def file_folder_conflicts(places: Collection[Place]) -> list[Place]:
    """Return the files whose path is also a parent folder of another file."""
    folders = folders_of(f"{place.scheme}/{place.path}" for place in places)
    return [place for place in places if f"{place.scheme}/{place.path}" in folders]


def _bad_wheel(code: Code, message: str, file: str, remedy: str = "rebuild the wheel without it") -> BadWheelError:
    return BadWheelError(error(code, message, file=file, remedy=remedy))


def _check_length(name: str) -> None:
    if len(name.encode()) > limits.NAME_BYTES or name.count("/") + name.count("\\") > limits.NAME_DEPTH:
        bounds = f"{limits.NAME_BYTES:,} bytes and {limits.NAME_DEPTH} folders"
        raise ZipLimitError(f"has a member, {name[:60]}..., whose name is past the limits of {bounds}")


def _normalise_name(written: str, irregular: defaultdict[Code, list[str]]) -> str:
    parts = written.replace("\\", "/").split("/")
    if ".." in parts or not parts[0] or re.fullmatch(r"[A-Za-z]:", parts[0]):
        raise _bad_wheel(Code.MEMBER_OUTSIDE, f"the member {written} would be installed outside the wheel", written)
    if "\0" in written or len(f"{written}.".splitlines()) > 1:
        raise _bad_wheel(Code.BAD_MEMBER, f"RECORD cannot hold the name {written}", written, "rename the file")
    name = "/".join(part for part in parts if part not in ("", "."))
    if "\\" in written:
        irregular[Code.BACKSLASH_NAMES].append(written)
    elif name != written.rstrip("/"):
        irregular[Code.UNTIDY_NAMES].append(written)
    if re.search(r"[\0-\x1f\x7f-\x9f]", name):
        irregular[Code.CONTROL_CHARACTERS].append(name)
    return name


def _expand_symlinks(files: list[MemberFile], symlinks: dict[str, str]) -> list[MemberFile]:
    """Replace each symlink with a copy of its target, or of every file under a target folder."""
    entries = {file.name: file.entry for file in files}
    children: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name in [*entries, *symlinks]:
        while name:
            name, child = posixpath.split(name)
            children[name][child] = None

    def refusal(symlink: str, problem: str) -> BadWheelError:
        message = f"the symlink {symlink} -> {symlinks[symlink]} {problem}"
        return _bad_wheel(Code.BAD_SYMLINK, message, symlink, "put the file itself in the wheel, or drop the link")

    def resolve(symlink: str) -> str:
        done: list[str] = []
        todo, hops = symlink.split("/")[::-1], 0
        while todo:
            part = todo.pop()
            if part == "..":
                if not done:
                    raise refusal(symlink, "leads out of the wheel")
                done.pop()
            elif (target := symlinks.get("/".join([*done, part]))) is not None:
                hops += 1
                if hops > _MAX_SYMLINK_HOPS or target.startswith("/"):
                    raise refusal(symlink, "is a loop" if hops > _MAX_SYMLINK_HOPS else "leads out of the wheel")
                todo += target.split("/")[::-1]
            elif part not in ("", "."):
                done.append(part)
        return "/".join(done)

    copies, size, steps = [], sum(entry.size for entry in entries.values()), len(entries)
    work: list[tuple[str, str, tuple[str, ...]]] = [(symlink, symlink, ()) for symlink in reversed(symlinks)]
    while work:
        name, source, followed = work.pop()
        _check_length(name)
        if source in symlinks:
            if source in followed:
                raise refusal(source, "is a loop")
            followed, symlink, source = (*followed, source), source, resolve(source)
            if source not in entries and source not in children:
                raise refusal(symlink, "leads to nothing in the wheel")
        if source in entries:
            copies.append(MemberFile(name, name, entries[source]))
            size += entries[source].size
        else:
            work += [(f"{name}/{child}", posixpath.join(source, child), followed) for child in children[source]]
        steps += 1
        if steps > limits.MEMBERS or size > limits.UNPACKED_BYTES:
            raise ZipLimitError("has symlinks that expand past the limits on members and unpacked size")
    return copies


def _normalise_folders(files: list[MemberFile], wheel: WheelName, findings: list[Finding]) -> list[MemberFile]:
    """Rename the .dist-info and .data folders to match the wheel's file name."""
    tops = sorted({file.name.partition("/")[0] for file in files if "/" in file.name})
    infos = [top for top in tops if top.endswith(".dist-info")]
    if len(infos) != 1:
        problem = f"several .dist-info folders: {abbreviate(infos)}" if infos else "no .dist-info folder at its top"
        raise _bad_wheel(Code.BAD_METADATA, f"{wheel} has {problem}", str(wheel), "rebuild it from a clean folder")
    # pip requires only that the .dist-info folder's name starts with the distribution's name.
    own_stem = (
        infos[0].removesuffix(".dist-info")
        if canonicalize_name(infos[0]).startswith(canonicalize_name(wheel.distribution))
        else None
    )
    renamed = {}
    for top in tops:
        stem, _, suffix = top.rpartition(".")
        if top.endswith((".dist-info", ".data")) and stem != wheel.stem:
            if stem != own_stem and not _same_release(stem, wheel):
                message = f"the folder {top} does not belong to {wheel.stem}, which the file name says"
                raise _bad_wheel(Code.BAD_METADATA, message, top, "make the file name and the folder agree")
            renamed[top] = f"{wheel.stem}.{suffix}"
            message = f"{top} is spelt unlike the file name, so some installers look for {renamed[top]}"
            findings.append(warning(Code.FOLDER_SPELLING, message, file=top))
    if not renamed:
        return files
    parts = ((file, *file.name.partition("/")) for file in files)
    return [file._replace(name=renamed.get(top, top) + slash + rest) for file, top, slash, rest in parts]


def _same_release(stem: str, wheel: WheelName) -> bool:
    """Tell whether a folder's NAME-VERSION names the wheel's own release."""
    if canonicalize_name(stem.replace("+", "-")) == canonicalize_name(wheel.stem.replace("+", "-")):
        return True
    distribution, _, version = stem.rpartition("-")
    is_same_version = canonicalize_version(version) == canonicalize_version(wheel.version)
    return is_same_version and canonicalize_name(distribution) == canonicalize_name(wheel.distribution)
