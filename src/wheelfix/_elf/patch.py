"""The way to apply an `Edit`: strip a copy of the file, choose an editor, and verify the result.

patchelf sets names and search paths. wheelfix's own editor makes the edits that fit in place, rewrites symbol tables,
and sets the names of files that patchelf would harm or take too much memory for. Outside x86_64 and aarch64 it cannot
make a table grow, so there patchelf also adds the new names of symbols.
"""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from wheelfix._elf.append import edit_names, has_no_header_room
from wheelfix._elf.dynamic_tables import rewrite_tables
from wheelfix._elf.edit import NO_EDIT, Edit
from wheelfix._elf.facts import Elf, parse
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.inplace import Editor
from wheelfix._elf.layout import APPENDABLE, Layout, LayoutError
from wheelfix._elf.patchelf import Patchelf, needs_more_room
from wheelfix._elf.strip import StripError, strip_copy
from wheelfix._elf.strippable import DebugFile, StripLevel, not_stripped, payload_not_stripped
from wheelfix._elf.verify import content_changes, verify_edit, verify_tables
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError
from wheelfix._model.findings import Finding, error
from wheelfix._model.options import StrPath
from wheelfix._runtime.files import LazyCopy, OpenFile, reading
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, discard, removing

#: patchelf takes twice a file's size in memory, so larger files get their names from the appender.
LARGEST_FOR_PATCHELF = 100_000_000


class Patched(NamedTuple):
    """A temporary copy, with the debug file and the warnings from stripping it."""

    path: str
    debug_file: DebugFile | None = None
    warnings: tuple[Finding, ...] = ()


class Patcher:
    """Applies edits to copies of files. In each method `before` describes `source`, and `label` names it to users."""

    def __init__(self, runtime: Runtime, patchelf: StrPath | None = None, keep_debug: bool = False) -> None:
        """With `keep_debug`, each file that is stripped gets a debug file."""
        self.runtime, self._patchelf, self._keep_debug = runtime, Patchelf(runtime, patchelf), keep_debug

    def rewrite(self, source: str, label: str, before: Elf, edit: Edit, scratch: Scratch) -> tuple[Patched, Elf]:
        """Apply an edit of the symbol tables, to a copy that stays for the later stages. May raise ElfError."""
        patched = self._strip(source, label, before, edit.strip, scratch)
        if before.arch in APPENDABLE:
            path = scratch.copy(source) if patched.path == source else patched.path
            return patched._replace(path=path), rewrite_tables(path, before, edit)
        path = scratch.path()
        with reading(patched.path) as file:
            after = self._rebind_with_patchelf(_FileToEdit(patched.path, label, file, before, scratch), edit, path)
        if patched.path != source:
            discard(patched.path)
        return patched._replace(path=path), after

    @contextmanager
    def patched(
        self, source: str, label: str, before: Elf, edit: Edit, scratch: Scratch, is_spare: bool = False
    ) -> Iterator[tuple[OpenFile, Patched]]:
        """Apply an edit, to a copy that is open until the block ends. A source that `is_spare` may be overwritten.

        Raises RefusedError where the edit would break the file, and MachineError where a tool fails.
        """
        # `before` already lacks the stack flag that this edit is about to clear.
        as_found = before._replace(executable_stack=True) if edit.clear_execstack else before
        stripped = self._strip(source, label, as_found, edit.strip, scratch)
        path, names = stripped.path, edit.without_tables()._replace(strip=None)
        with ExitStack() as stack:
            if path != source:
                stack.enter_context(removing(path))
            if edit.needed_names is not None:
                if path == source and not is_spare:
                    path = stack.enter_context(removing(scratch.copy(source)))
                before = _with_new_tables(path, label, before, edit)
            file = stack.enter_context(reading(path))
            if names != NO_EDIT:
                file = self._edit(_FileToEdit(path, label, file, before, scratch), names, stack)
            yield file, stripped

    def _rebind_with_patchelf(self, original: "_FileToEdit", edit: Edit, output: str) -> Elf:
        """Write a copy with more DT_NEEDED entries and renamed imports, verify it, and return it parsed anew."""
        path, label, file, before, scratch = original
        simple = Edit(strip=edit.strip, needed_names=edit.needed_names, rebind=edit.rebind)
        if edit != simple or any(new.version for _, new in edit.rebind):
            raise ElfError(f"is for {before.arch}, where symbol versions and relocations cannot be rewritten")
        if not before.has_sections:
            raise ElfError("has no section headers, which the edit needs")
        old = Image.of_file(file)
        self._patchelf.write(path, output, label, old, before, edit, scratch)
        with reading(output) as written:
            new = Image.of_file(written)
            after = parse(new)
            if after is None or not verify_tables(after, before, edit) or any(content_changes(old, new)):
                raise ElfError("does not read back as it was written")
            Layout.of(old, before).verify(new)
        return after

    def _strip(self, source: str, label: str, before: Elf, level: StripLevel | None, scratch: Scratch) -> Patched:
        """Return a stripped copy or, with a warning, the source itself.

        This goes first: strip lays a file out anew, which is safest while it is as the linker left it.
        """
        if level is None:
            return Patched(source)
        if before.payload:
            return Patched(source, warnings=(payload_not_stripped(label, before.payload),))
        try:
            return Patched(*strip_copy(source, before, level, self._keep_debug, self.runtime, scratch))
        except StripError as cause:
            remedy = "strip it before anything patches it, or try another program, as in STRIP=llvm-strip"
            return Patched(source, warnings=(not_stripped(label, str(cause), remedy),))

    def _edit(self, original: "_FileToEdit", edit: Edit, stack: ExitStack) -> OpenFile:
        """Return the verified copy, which `stack` closes. patchelf takes over where our own editor fails."""
        tool, label = "editing", original.label
        try:
            old = Image.of_file(original.file)
            if not self._prefers_patchelf(old, original.facts, edit):
                try:
                    return _edit_without_patchelf(original, old, edit, stack)
                except (ElfError, _NotAsPlannedError):
                    if not needs_more_room(old, edit):
                        raise
            tool = self._patchelf.path
            editor = stack.enter_context(
                self._patchelf.edited(original.path, label, old, original.facts, edit, original.scratch)
            )
            if problems := verify_edit(old, editor.image, original.facts, edit):
                raise _NotAsPlannedError("; ".join(problems))
            return editor.file
        except LayoutError as cause:
            if edit.soname and not original.facts.soname:
                # A full dynamic section may have room without DT_SONAME, and the loader also matches file names.
                return self._edit(original, edit._replace(soname=None), stack)
            message = f"{label} cannot be patched: it {cause}"
            raise RefusedError(error(Code.CANNOT_PATCH, message, file=label, remedy=cause.remedy)) from cause
        except (ElfError, _NotAsPlannedError) as cause:
            message = f"{label} came out wrong from {tool}: {'it ' if isinstance(cause, ElfError) else ''}{cause}"
            remedy = "reinstall patchelf; if it recurs, link the file with its final RPATH or with another linker"
            raise MachineError(error(Code.PATCH_FAILED, message, file=label, remedy=remedy)) from cause

    def _prefers_patchelf(self, old: Image, before: Elf, edit: Edit) -> bool:
        """Tell whether patchelf goes first. One that the user has named takes files of any size."""
        if not edit.adds_names:
            return False
        if edit.interpreter or before.arch not in APPENDABLE:
            return True
        if before.size > LARGEST_FOR_PATCHELF and self._patchelf.given is None:
            return False
        return not has_no_header_room(old)


class _FileToEdit(NamedTuple):
    """The file to edit, after any stripping, and where its copies go."""

    path: str
    label: str
    file: OpenFile
    facts: Elf
    scratch: Scratch


class _NotAsPlannedError(Exception):
    """The edited file differs from the plan in the ways that the message lists."""


def _with_new_tables(path: str, label: str, before: Elf, edit: Edit) -> Elf:
    try:
        return rewrite_tables(path, before, edit)._replace(executable_stack=before.executable_stack)
    except ElfError as cause:
        message = f"{label} cannot get its symbol versions: it {cause}"
        remedy = "leave the vendored libraries that it uses public, with --keep-name"
        raise RefusedError(error(Code.CANNOT_PATCH, message, file=label, remedy=remedy)) from cause


def _edit_without_patchelf(original: _FileToEdit, old: Image, edit: Edit, stack: ExitStack) -> OpenFile:
    copy = stack.enter_context(closing(LazyCopy(original.file, original.scratch)))
    editor = Editor(copy)
    edit_names(editor, original.facts, edit)
    if problems := verify_edit(old, editor.image, original.facts, edit, copy.is_untouched):
        raise _NotAsPlannedError("; ".join(problems))
    return copy
