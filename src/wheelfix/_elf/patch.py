"""Apply an edit to a copy of a file: strip, change its names with patchelf or by appending, then verify the result."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.append import is_crowded
from wheelfix._elf.edit import LARGEST_PAGE, NO_EDIT, Edit
from wheelfix._elf.facts import Elf
from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.inplace import Editor, editing, misplaced_sections
from wheelfix._elf.layout import APPENDABLE, LayoutError
from wheelfix._elf.relabel import relabel
from wheelfix._elf.retable import rewrite_tables
from wheelfix._elf.strip import StripError, strip_copy
from wheelfix._elf.strippable import DebugFile, StripLevel, not_stripped, payload_not_stripped
from wheelfix._elf.tools import find_patchelf
from wheelfix._elf.verify import verify_edit
from wheelfix._model.codes import Code
from wheelfix._model.errors import MachineError, RefusedError
from wheelfix._model.findings import Finding, error
from wheelfix._model.options import StrPath
from wheelfix._runtime.files import LazyCopy, OpenFile, reading
from wheelfix._runtime.process import execute
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import Scratch, discard, writing
from wheelfix._runtime.workers import Budget, Memo

#: patchelf takes twice a file's size in memory, so larger files get their names from the appender.
LARGEST_FOR_PATCHELF = 100_000_000


class Patched(NamedTuple):
    """An edited temporary copy, with what stripping it left over."""

    path: str
    debug_file: DebugFile | None = None
    warnings: tuple[Finding, ...] = ()


class Patcher:
    """Applies edits to copies of files. It finds patchelf once, and bounds the memory that its processes take."""

    def __init__(self, runtime: Runtime, patchelf: StrPath | None = None, keep_debug: bool = False) -> None:
        """With `keep_debug`, each file that is stripped gets a debug file."""
        self.runtime, self._given, self._keep_debug = runtime, patchelf, keep_debug
        self._found: Memo[None, str] = Memo()
        self.memory = Budget(1 << 30)

    @property
    def patchelf(self) -> str:
        return self._found.get(None, lambda: find_patchelf(self._given, self.runtime))

    def rewrite(self, source: str, label: str, before: Elf, edit: Edit, scratch: Scratch) -> Patched:
        """Make a copy of `source`, whose facts are `before`, with its dynamic tables rewritten. May raise ElfError."""
        patched = self._strip(source, label, before, edit.strip, scratch)
        path = scratch.copy(source) if patched.path == source else patched.path
        rewrite_tables(path, before, edit)
        return patched._replace(path=path)

    @contextmanager
    def patched(
        self, source: str, label: str, before: Elf, edit: Edit, scratch: Scratch
    ) -> Iterator[tuple[OpenFile, Patched]]:
        """Give `source` as it is after an edit, until the block ends.

        Raises RefusedError where the edit would break the file, and MachineError where a tool fails.
        """
        # The facts already lack a stack flag that is only about to be cleared.
        as_found = before._replace(executable_stack=True) if edit.clear_execstack else before
        stripped = self._strip(source, label, as_found, edit.strip, scratch)
        edit = edit._replace(strip=None)
        with ExitStack() as stack:
            if stripped.path != source:
                stack.callback(discard, stripped.path)
            result = original = stack.enter_context(reading(stripped.path))
            if edit != NO_EDIT:
                copy = stack.enter_context(closing(LazyCopy(original, scratch)))
                if not self._goes_to_patchelf(original, before, edit) and _relabel(original, copy, before, edit):
                    result = copy
                else:
                    path = self._run_tools(stripped.path, original, label, before, edit, scratch)
                    if path != stripped.path:
                        stack.callback(discard, path)
                    result = stack.enter_context(reading(path))
            yield result, stripped

    def _goes_to_patchelf(self, file: OpenFile, before: Elf, edit: Edit) -> bool:
        """Tell whether patchelf has the first turn. One that the user has named takes files of any size."""
        if not edit.adds_names:
            return False
        if edit.interpreter or before.arch not in APPENDABLE:
            return True
        if before.size > LARGEST_FOR_PATCHELF and self._given is None:
            return False
        try:
            return not is_crowded(Image.of_file(file))
        except ElfError:
            # patchelf's run reports the damage.
            return True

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

    def _run_tools(self, source: str, original: OpenFile, label: str, before: Elf, edit: Edit, scratch: Scratch) -> str:
        job = _Job(source, label, self, scratch)
        try:
            old = Image.of_file(original)
            job.apply(old, before, edit)
            if edit.adds_names or edit.clear_execstack:
                with writing(job.path), editing(job.path) as editor:
                    alignments = {load.address: load.align for load in old.loads}
                    editor.align_segments(lambda load: max(4096, alignments.get(load.address, load.align)))
                    editor.restore_dynamic(old.segment(elf.PT_DYNAMIC))
                    editor.drop_emptied_segments(old)
                    editor.repeat_payload(before)
            with reading(job.path) as result:
                problems = verify_edit(old, Image.of_file(result), before, edit)
        except LayoutError as cause:
            if edit.soname and not before.soname:
                # A full dynamic section may have room without DT_SONAME, and the loader also matches file names.
                discard(job.path)
                return self._run_tools(source, original, label, before, edit._replace(soname=None), scratch)
            message = f"{label} cannot be patched: it {cause}"
            raise RefusedError(error(Code.CANNOT_PATCH, message, file=label, remedy=cause.remedy)) from cause
        except ElfError as cause:
            problems = [f"it {cause}"]
        if problems:
            remedy = "reinstall patchelf; if it recurs, link the file with its final RPATH or with another linker"
            message = f"{label} came out wrong from {job.tool}: {'; '.join(problems)}"
            raise MachineError(error(Code.PATCH_FAILED, message, file=label, remedy=remedy))
        return job.path


def _relabel(original: OpenFile, copy: LazyCopy, before: Elf, edit: Edit) -> bool:
    """Edit a copy without patchelf, and tell whether it reads back as planned. If not, patchelf gets its turn."""
    try:
        relabel(Editor(copy), before, edit)
        return not verify_edit(Image.of_file(original), Image.of_file(copy), before, edit, copy.is_untouched)
    except ElfError:
        return False


class _Job:
    """One file on its way through edits in place and patchelf. `path` is its latest copy."""

    def __init__(self, source: str, label: str, patcher: Patcher, scratch: Scratch) -> None:
        self.path = self._source = source
        self._label, self._patcher, self._runtime, self._scratch = label, patcher, patcher.runtime, scratch
        self.tool = "editing"

    def apply(self, old: Image, before: Elf, edit: Edit) -> None:
        dropped: set[int] = set()
        if edit.search_path == ():
            dropped = {elf.DT_RPATH, elf.DT_RUNPATH}
        elif edit.search_path and before.rpath is not None and before.runpath is not None:
            # patchelf would rewrite one of the two and leave the other.
            dropped = {elf.DT_RPATH}
        # patchelf renames only NEEDED entries, so filters pass for those while it runs.
        tags = [link.tag for link in edit.needed_after(before)]
        disguise = bool(edit.renames) and set(tags) != {elf.DT_NEEDED}
        add_stack_header = False
        # patchelf pads each new segment to the file's largest alignment, whatever its --page-size.
        is_overaligned = any(load.align > LARGEST_PAGE for load in old.loads)
        if dropped or disguise or edit.unlink or edit.clear_execstack or is_overaligned or misplaced_sections(old):
            with writing(self._own_copy()), editing(self.path) as editor:
                editor.place_sections()
                if edit.adds_names:
                    editor.align_segments(lambda load: min(load.align, LARGEST_PAGE))
                editor.drop_tags(dropped)
                editor.unlink(edit.unlink)
                editor.retag_links([elf.DT_NEEDED] * len(tags) if disguise else [])
                add_stack_header = edit.clear_execstack and not editor.clear_stack_flag()
        if edit.adds_names or add_stack_header:
            arguments = self._arguments(edit) + ["--clear-execstack"] * add_stack_header
            page = max(4096, min(before.alignment, LARGEST_PAGE))
            # patchelf holds about twice a file's size.
            with self._patcher.memory.hold(2 * before.size):
                self._run_tool(self._patcher.patchelf, [*arguments, "--page-size", str(page), "--output"])
        stale = edit.stale_paths(before)
        if stale or disguise:
            with writing(self._own_copy()), editing(self.path) as editor:
                editor.retag_links(tags)
                editor.erase_strings(stale)

    def _own_copy(self) -> str:
        if self.path == self._source:
            self.path = self._scratch.copy(self._source)
        return self.path

    def _arguments(self, edit: Edit) -> list[str]:
        def value(text: str) -> str:
            # patchelf reads a SONAME or RPATH that starts with @ from the file of that name.
            return "@" + self._scratch.write(text.encode("utf-8", "surrogateescape")) if text.startswith("@") else text

        arguments = ["--set-soname", value(edit.soname)] if edit.soname else []
        if edit.search_path:
            arguments += ["--force-rpath", "--set-rpath", value(":".join(edit.search_path))]
        if edit.interpreter:
            arguments += ["--set-interpreter", edit.interpreter]
        for old, new in edit.renames:
            arguments += ["--replace-needed", old, new]
        # Names are UTF-8 in a wheel and in ELF, whatever the locale.
        return [os.fsdecode(argument.encode("utf-8", "surrogateescape")) for argument in arguments]

    def _run_tool(self, tool: str, arguments: list[str]) -> None:
        """Run a tool whose last arguments are the file to write and the file to read."""
        self.tool, output = tool, self._scratch.path()
        outcome = execute(
            [tool, *arguments, output, self.path], self._runtime.environ, check=self._runtime.workers.check
        )
        if outcome.status or not os.path.isfile(output):
            reason = outcome.reason if outcome.status else "it reported success and wrote nothing"
            message = f"{tool} failed on {self._label} while writing {output}: {reason}"
            remedy = "check the space under TMPDIR and the free memory, rebuild a damaged file, or reinstall that tool"
            raise MachineError(error(Code.TOOL_FAILED, message, file=self._label, remedy=remedy))
        if self.path != self._source:
            discard(self.path)
        self.path = output
        # The copy may have taken a read-only mode from the original.
        with writing(output):
            os.chmod(output, 0o600)
