"""Edit a file without patchelf: in place where nothing grows, and otherwise by appending its dynamic tables.

patchelf holds twice a file's size in memory and writes all of it out again, which for a very large library takes
longer than the rest of the repair. Appending touches only the headers and the loader's tables.
"""

import struct

from wheelfix._elf import image as elf
from wheelfix._elf.append import DynamicTables
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError
from wheelfix._elf.inplace import Editor

#: Where a Verneed entry has the offset of its library's name.
_VN_FILE = 4


def relabel(editor: Editor, before: Elf, edit: Edit) -> None:
    """Carry out an edit. Raises ElfError, with the file half done, where that takes patchelf."""
    editor.place_sections()
    editor.unlink(edit.unlink)
    if edit.clear_execstack and not editor.clear_stack_flag():
        raise ElfError("has no header for its stack")
    if edit.adds_names:
        _append_names(editor, edit)
        editor.repeat_payload(before)
    elif edit.search_path == ():
        editor.drop_tags({elf.DT_RPATH, elf.DT_RUNPATH})
    editor.erase_strings(edit.stale_paths(before))


def _append_names(editor: Editor, edit: Edit) -> None:
    tables = DynamicTables(editor)
    _rename_links(editor, tables, dict(edit.renames))
    if edit.soname:
        tables.set(elf.DT_SONAME, tables.string(edit.soname))
    if edit.search_path is not None:
        tables.drop(elf.DT_RPATH, elf.DT_RUNPATH)
    if edit.search_path:
        tables.set(elf.DT_RPATH, tables.string(":".join(edit.search_path)))
    try:
        tables.append()
    except (struct.error, OverflowError) as cause:
        raise ElfError("has addresses too large to add to") from cause


def _rename_links(editor: Editor, tables: DynamicTables, renames: dict[str, str]) -> None:
    image = tables.image
    for row, (tag, value) in enumerate(image.dynamic):
        if tag in elf.LINK_TAGS and (name := renames.get(image.string(value))):
            tables.dynamic[row] = tag, tables.string(name)
    for record in image.need_records:
        if name := renames.get(record.library):
            editor.write(record.offset + _VN_FILE, struct.pack("<I", tables.string(name)))
