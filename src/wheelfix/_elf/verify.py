"""The read-back: check that an edit changed a file as it was meant to, and in no other way."""

from collections.abc import Iterator
from itertools import pairwise

from wheelfix._elf.edit import LARGEST_PAGE, Edit
from wheelfix._elf.facts import Elf, parse
from wheelfix._elf.image import Image
from wheelfix._elf.intact import IsShared, content_changes
from wheelfix._elf.layout import Layout


def _versions(facts: Elf, unlinked: tuple[str, ...]) -> bytes:
    """Return each symbol's version index as it will be once these libraries are unlinked."""
    numbers = facts.symbols.version_numbers[:]
    if gone := {need.number for need in facts.version_needs if need.library in unlinked}:
        for row, number in enumerate(numbers):
            numbers[row] = 1 if number & 0x7FFF in gone else number
    # Where no version is left, the table itself goes.
    is_needed = facts.symbols.defined_versions or any(need.library not in unlinked for need in facts.version_needs)
    return numbers.tobytes() if is_needed else b""


def verify_edit(old: Image, new: Image, before: Elf, edit: Edit, is_shared: IsShared | None = None) -> list[str]:
    """List the ways in which the result of strip, patchelf or an edit in place differs from the plan.

    Raises LayoutError where it is as planned, but something that is found by its position has moved.
    """
    problems = list(_differences(old, new, before, edit, is_shared))
    if not problems:
        Layout.of(old, before).verify(new)
    return problems


def _differences(old: Image, new: Image, before: Elf, edit: Edit, is_shared: IsShared | None) -> Iterator[str]:
    # The imports follow from the symbol table and the version tables, which are all compared.
    after = parse(new, in_full=False)
    if after is None:
        yield "it is no longer a program or library"
        return
    renames = dict(edit.renames)
    paths = (before.rpath, before.runpath) if edit.search_path is None else (edit.search_path or None, None)
    needs = [n._replace(library=renames.get(n.library, n.library)) for n in before.version_needs]
    for what, found, planned in (
        ("machine", (after.arch, after.is_program), (before.arch, before.is_program)),
        ("SONAME", after.soname, edit.soname or before.soname),
        ("NEEDED", after.links, edit.links_after(before)),
        ("RPATH", (after.rpath, after.runpath), paths),
        ("interpreter", after.interpreter, edit.interpreter or before.interpreter),
        ("stack flag", after.executable_stack, before.executable_stack and not edit.clear_execstack),
        ("version table", list(after.version_needs), [n for n in needs if n.library not in edit.unlink]),
        ("symbol table", after.symbols.same_as(before.symbols), True),
        ("list of symbol versions", _versions(after, ()), _versions(before, edit.unlink)),
        ("ISA note", after.isa_level, before.isa_level),
        ("entry point", new.entry, old.entry),
    ):
        if found != planned:
            yield f"its {what} is not as planned"
    if after.alignment < min(before.alignment, LARGEST_PAGE):
        yield f"its segments are aligned to {after.alignment} bytes, not {before.alignment}"
    if any(one.address + one.memory_size > other.address for one, other in pairwise(new.loads)):
        yield "its segments overlap"
    yield from content_changes(old, new, is_shared)


def verify_tables(after: Elf, before: Elf, edit: Edit) -> bool:
    """Check that a file whose dynamic tables were rewritten has the planned links and imports."""
    found, planned = set(after.symbols.imports), edit.imports_after(before)
    return (
        tuple(link.name for link in after.links) == edit.relink
        and found <= planned
        # Without its version, a program's copy of a library's variable reads as its own definition.
        and all(after.symbols.defines(symbol.name) for symbol in planned - found)
    )
