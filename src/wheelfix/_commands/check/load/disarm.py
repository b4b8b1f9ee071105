"""Make a temporary copy of a binary unable to run, while it still links as the original does.

Asked only to list dependencies and bind symbols, a loader skips constructors. But glibc 2.17 and 2.28 call IFUNC
resolvers all the same, and later ones run the audit libraries that DT_AUDIT names.
"""

from collections.abc import Callable, Container

from wheelfix._elf import image as elf
from wheelfix._elf.inplace import Editor, editing
from wheelfix._platforms.libc import GLIBC, Libc
from wheelfix._runtime.scratch import writing


def flattened(name: str) -> str:
    """Turn a library's path into a name without slashes, of the same length."""
    return name.replace("/", "%")


def disarm(path: str, libc: Libc, stays_inside: Callable[[str], bool], outside: Container[str]) -> None:
    """Edit a file in place so that none of its code can run.

    The search path entries that lead out of the wheel, and the DT_NEEDED paths in `outside`, are disabled too.
    """
    with writing(path), editing(path) as editor:
        # A loader that still jumps into the file then crashes.
        editor.change_flags(elf.PT_LOAD, lambda flags: flags & ~elf.PF_X | elf.PF_R)
        editor.drop_tags({elf.DT_AUDIT, elf.DT_DEPAUDIT})
        # musl has no IFUNC, so keep them for its loader to reject.
        if libc is GLIBC:
            editor.drop_ifunc_resolvers()
        _confine(editor, stays_inside, outside)


def _confine(editor: Editor, stays_inside: Callable[[str], bool], outside: Container[str]) -> None:
    """Overwrite the strings that lead out of the wheel. Others may share their tails, so each keeps its length."""
    image = editor.image
    if not image.strings:
        return
    for tag in (elf.DT_RPATH, elf.DT_RUNPATH):
        if tag in image.tags:
            offset = image.tags[tag]
            for entry in image.string(offset).split(":"):
                if entry and not stays_inside(entry):
                    editor.overwrite_string(offset, "%")
                offset += len(entry.encode("utf-8", "surrogateescape")) + 1
    needed = [value for tag, value in image.dynamic if tag in elf.DEPENDENCY_TAGS]
    for offset in [*needed, *(record.strings[0] for record in image.need_records)]:
        if (name := image.string(offset)) in outside:
            editor.overwrite_string(offset, flattened(name))
