"""Find a library's licence in a machine-readable Debian copyright file (DEP 5), which covers a whole source tree."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from wheelfix._provenance.package import Package

_SOURCE = r"\.(?:[ch](?:c|h|pp|xx|\+\+)?|s|asm|f\d*|rs|go|y|l|m|inc)"
#: A pattern that may match source code, and a last component that stands for all of a folder's.
_CODE, _WHOLE_FOLDER = re.compile(rf"(?:[*?]|{_SOURCE})$"), re.compile(r"\*(?:\.(?:c|cc|cpp|cxx|\*|\?))?")
#: Folders and files that are not compiled into a library.
_NOT_LINKED = re.compile(
    r"(?:^|/)(?:debian|docs?|man|po|m4|cmake|build-aux|scripts?|examples?|samples?|demos?"
    r"|[\w-]*test(?:s|suite)?)/|(?:^|/)(?:config(?:ure|\.guess|\.sub)|makefile|install)[^/]*$"
)
#: What is named after a library in these folders only goes with it.
_NOT_THE_LIBRARY = re.compile(r"(?:^|/)(?:bindings|contrib|include|python|tools)/")


class Paragraph(NamedTuple):
    """The licence of some source files. The patterns are in lower case."""

    patterns: Sequence[str]
    licence: str


def read_paragraphs(text: str) -> list[Paragraph]:
    """Return the `Files` paragraphs that may cover a library's code. A free-form file has none."""
    paragraphs = []
    for files, licence in _files_and_licences(text):
        patterns = (pattern.removeprefix("./") for pattern in files.lower().replace(",", " ").split())
        code = [pattern for pattern in patterns if _CODE.search(pattern) and not _NOT_LINKED.search(pattern)]
        if code and licence:
            paragraphs.append(Paragraph(code, licence))
    # A free-form file may quote a few such paragraphs, and give the main licence in prose.
    is_whole = text.startswith("Format") or any("*" in paragraph.patterns for paragraph in paragraphs)
    return paragraphs if is_whole else []


def _files_and_licences(text: str) -> Iterator[tuple[str, str]]:
    # Searching for the fields is several times faster than splitting the long licence texts into lines.
    for paragraph in f"\n{text}".split("\nFiles:")[1:]:
        fields = re.split(r"\n[ \t]*\n", paragraph, maxsplit=1)[0]
        files = re.split(r"\n(?=\S)", fields, maxsplit=1)[0]
        yield files, fields.partition("\nLicense:")[2].partition("\n")[0].strip()


def with_licences(package: Package, library: str, paragraphs: Sequence[Paragraph]) -> Package:
    """Give a library's package the licence of the source folder that is named after it, or else all the licences.

    That of `Files: *` alone would mislead, since it is often that of the package's programs.
    """
    stem = library.lower().partition(".so")[0].removeprefix("lib")
    names = {stem, re.sub(r"-[\d.]+$", "", stem)}
    folders = [(*_whole_folder(p), one) for one in paragraphs for p in one.patterns if any(n in p for n in names)]
    # libfoo may be built from any folder named libfoo or, failing that, from foo or lib/foo. src/foo is as often the
    # program that comes with the library.
    for own in (
        _distinct(one for _, name, one in folders if name.startswith("lib") and name[3:] in names),
        _distinct(one for parent, name, one in folders if name in names and parent in (None, "lib")),
    ):
        if own:
            return package._replace(licence=own[0], other_licences=own[1:])
    main = next((one.licence for one in paragraphs if "*" in one.patterns), "")
    return package._replace(licence=main, other_licences=_distinct(one for one in paragraphs if one.licence != main))


def _whole_folder(pattern: str) -> tuple[str | None, str]:
    """Name the folder whose code a pattern covers, after its parent if it has one. "/" stands for no such folder."""
    *folders, last = pattern.split("/")
    if not folders or not _WHOLE_FOLDER.fullmatch(last) or _NOT_THE_LIBRARY.search(pattern):
        return None, "/"
    return folders[-2] if len(folders) > 1 else None, folders[-1]


def _distinct(paragraphs: Iterable[Paragraph]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(paragraph.licence for paragraph in paragraphs))
