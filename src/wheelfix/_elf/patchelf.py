"""Apply an edit with one patchelf call, and correct in place what patchelf gets wrong or does not offer."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from wheelfix._elf import image as elf
from wheelfix._elf.edit import Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import LARGEST_PAGE, SMALLEST_PAGE, Image
from wheelfix._elf.inplace import Editor, editing, misplaced_sections
from wheelfix._elf.symbols import Symbols
from wheelfix._elf.tools import find_patchelf
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError
from wheelfix._model.findings import error
from wheelfix._model.options import StrPath
from wheelfix._runtime.process import execute
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, removing, writing
from wheelfix._runtime.workers import Budget, Memo


class Patchelf:
    """The patchelf of one run. It is found when first needed, and its processes share a memory budget."""

    def __init__(self, runtime: Runtime, given: StrPath | None) -> None:
        self._runtime, self.given = runtime, given
        self._found: Memo[None, str] = Memo()
        self._memory = Budget(1 << 30)

    @property
    def path(self) -> str:
        return self._found.get(None, lambda: find_patchelf(self.given, self._runtime))

    @contextmanager
    def edited(
        self, source: str, label: str, old: Image, before: Elf, edit: Edit, scratch: Scratch
    ) -> Iterator[Editor]:
        """Yield an edited temporary copy of `source`, not yet verified. `old` and `before` describe the source."""
        with ExitStack() as stack:
            output = stack.enter_context(removing(scratch.path()))
            self.write(source, output, label, old, before, edit, scratch)
            with writing(output):
                editor = stack.enter_context(editing(output))
            yield editor

    def write(
        self, source: str, output: str, label: str, old: Image, before: Elf, edit: Edit, scratch: Scratch
    ) -> None:
        """Write the edited copy to `output`, not yet verified."""
        with _prepared(source, old, before, edit, scratch) as path, self._memory.hold(2 * before.size):
            self._run(_arguments(old, before, edit, scratch), path, output, label)
        with writing(output), editing(output) as editor:
            _correct(editor, old, before, edit)

    def _run(self, arguments: list[str], source: str, output: str, label: str) -> None:
        command = [self.path, *arguments, "--output", output, source]
        outcome = execute(command, self._runtime.environ, check=self._runtime.workers.check)
        if outcome.status or not os.path.isfile(output):
            reason = outcome.reason if outcome.status else "it reported success and wrote nothing"
            message = f"{self.path} failed on {label} while writing {output}: {reason}"
            remedy = "check the space under TMPDIR and the free memory, rebuild a damaged file, or reinstall that tool"
            raise MachineError(error(Code.TOOL_FAILED, message, file=label, remedy=remedy))
        # The copy may have taken a read-only mode from the original.
        with writing(output):
            os.chmod(output, 0o600)


def needs_more_room(old: Image, edit: Edit) -> bool:
    """Tell whether an edit needs more room in the file, for a string or for a PT_GNU_STACK header."""
    return edit.adds_names or _adds_stack_header(old, edit)


def _adds_stack_header(old: Image, edit: Edit) -> bool:
    return edit.clear_execstack and old.segment(elf.PT_GNU_STACK) is None


def _search_tags_to_drop(before: Elf, edit: Edit) -> set[int]:
    if edit.search_path == ():
        return {elf.DT_RPATH, elf.DT_RUNPATH}
    # patchelf erases the old path, although a linker may have merged the name of a needed version into its end.
    versions = tuple(need.version for need in before.version_needs)
    if edit.search_path and any(":".join(old or ()).endswith(versions) for old in (before.rpath, before.runpath)):
        return {elf.DT_RPATH, elf.DT_RUNPATH}
    # Of a DT_RPATH and a DT_RUNPATH, patchelf would rewrite one and leave the other.
    return {elf.DT_RPATH} if edit.search_path and before.rpath is not None and before.runpath is not None else set()


def _has_filters_to_rename(before: Elf, edit: Edit) -> bool:
    """patchelf renames only DT_NEEDED entries, so DT_FILTER and DT_AUXILIARY take that tag while it runs."""
    return bool(edit.renames) and any(entry.tag != elf.DT_NEEDED for entry in before.needed)


@contextmanager
def _prepared(source: str, old: Image, before: Elf, edit: Edit, scratch: Scratch) -> Iterator[str]:
    """Yield the file that patchelf reads. Usually `_prepare` has nothing to do, and that is the source itself."""
    if (
        edit.unlink
        or edit.clear_execstack
        or _search_tags_to_drop(before, edit)
        or _has_filters_to_rename(before, edit)
        or any(load.align > LARGEST_PAGE for load in old.loads)
        or misplaced_sections(old)
    ):
        with removing(scratch.copy(source)) as path:
            with writing(path), editing(path) as editor:
                _prepare(editor, before, edit)
            yield path
    else:
        yield source


def _prepare(editor: Editor, before: Elf, edit: Edit) -> None:
    editor.place_sections()
    # patchelf pads each new segment to the file's largest p_align, whatever its --page-size.
    editor.align_segments(lambda load: min(load.align, LARGEST_PAGE))
    editor.drop_tags(_search_tags_to_drop(before, edit))
    editor.remove_needed(edit.unlink)
    if _has_filters_to_rename(before, edit):
        editor.retag_needed([elf.DT_NEEDED] * len(before.needed))
    if edit.clear_execstack:
        editor.clear_stack_flag()


def _names_to_add(before: Elf, edit: Edit) -> list[str]:
    """List the strings that patchelf adds as DT_NEEDED entries, and that `_correct` then puts to their real use.

    Symbols get their new names this way too. --rename-dynamic-symbols cannot tell two versions of a symbol apart, and
    it reorders the symbol table, so that the result could not be compared with the original.
    """
    needed = {entry.name for entry in before.needed}
    names = [edit.auxiliary, *(name for name in edit.needed_names or () if name not in needed)]
    return list(dict.fromkeys(filter(None, [*names, *(new.name for _, new in edit.rebind)])))


def _arguments(old: Image, before: Elf, edit: Edit, scratch: Scratch) -> list[str]:
    def literal(text: str) -> str:
        # patchelf reads a name or an RPATH that starts with @ from the file of that name.
        return "@" + scratch.write(text.encode("utf-8", "surrogateescape")) if text.startswith("@") else text

    arguments = ["--set-soname", literal(edit.soname)] if edit.soname else []
    if edit.search_path:
        arguments += [] if edit.as_runpath else ["--force-rpath"]
        arguments += ["--set-rpath", literal(":".join(edit.search_path))]
    if edit.interpreter:
        arguments += ["--set-interpreter", edit.interpreter]
    for name, new_name in edit.renames:
        arguments += ["--replace-needed", name, new_name]
    for name in _names_to_add(before, edit):
        arguments += ["--add-needed", literal(name)]
    if _adds_stack_header(old, edit):
        arguments.append("--clear-execstack")
    arguments += ["--page-size", str(max(SMALLEST_PAGE, min(before.alignment, LARGEST_PAGE)))]
    # Names are UTF-8 in a wheel and in ELF, whatever the locale.
    return [os.fsdecode(argument.encode("utf-8", "surrogateescape")) for argument in arguments]


def _correct(editor: Editor, old: Image, before: Elf, edit: Edit) -> None:
    """Undo the temporary changes of `_prepare`, and patchelf's own side effects."""
    if edit.needed_names is not None:
        _rebind(editor, before, edit)
    elif edit.auxiliary or _has_filters_to_rename(before, edit):
        editor.retag_needed(entry.tag for entry in edit.needed_after(before))
    editor.erase_strings(edit.stale_paths(before))
    # After `ld -N` p_align is a few bytes, so a later strip would move the segment to where it cannot be mapped.
    alignments = {load.address: load.align for load in old.loads}
    editor.align_segments(lambda load: max(SMALLEST_PAGE, alignments.get(load.address, load.align)))
    editor.restore_dynamic(old.segment(elf.PT_DYNAMIC))
    editor.drop_emptied_segments(old)
    editor.map_headers()
    editor.repeat_payload(before)


def _rebind(editor: Editor, before: Elf, edit: Edit) -> None:
    """Point the imports at their new, unversioned names, and leave only the planned DT_NEEDED entries."""
    image, rebind = editor.image, dict(edit.rebind)
    entries = {image.string(value): (tag, value) for tag, value in image.dynamic if tag in elf.DEPENDENCY_TAGS}
    symbols = Symbols(image, before.is_program)
    for row, symbol in zip(symbols.import_rows, symbols.imports, strict=True):
        if new := rebind.get(symbol):
            _, name_offset = entries[new.name]
            editor.rename_import(row, name_offset)
    needed = [entries[name] for name in edit.needed_names or ()]
    editor.change_dynamic(lambda _, old: [*needed, *(entry for entry in old if entry[0] not in elf.DEPENDENCY_TAGS)])
