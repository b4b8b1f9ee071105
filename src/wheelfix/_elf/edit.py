"""The record of what is to change in one ELF file."""

from typing import NamedTuple

from wheelfix._elf.facts import Elf, NeededEntry
from wheelfix._elf.strippable import StripLevel
from wheelfix._elf.symbols import Import

#: A library's name as the file spells it, and one of its versions.
LibraryVersion = tuple[str, str]


class Edit(NamedTuple):
    """The changes to one file. A default means no change. It is hashable, so that a run edits a library once."""

    strip: StripLevel | None = None
    soname: str | None = None
    #: The new RPATH. An empty one removes it.
    search_path: tuple[str, ...] | None = None
    #: Whether it is written as a DT_RUNPATH, which does not apply to indirect dependencies, and not a DT_RPATH.
    as_runpath: bool = False
    #: The old and new name of each DT_NEEDED entry that changes.
    renames: tuple[tuple[str, str], ...] = ()
    #: DT_NEEDED entries to remove.
    unlink: tuple[str, ...] = ()
    interpreter: str | None = None
    clear_execstack: bool = False

    #: The names of all its links afterwards, in order. This has the dynamic tables rewritten, which the fields
    #: below need, and which only 64-bit little-endian files allow.
    relink: tuple[str, ...] | None = None
    #: Imports that become other imports.
    rebind: tuple[tuple[Import, Import], ...] = ()
    #: Imports that replace the file's own definitions of the same name.
    undefine: tuple[Import, ...] = ()
    #: STB_GNU_UNIQUE definitions that become ordinary ones.
    demote: frozenset[str] = frozenset()
    #: Version needs that become others, along with their symbols, or that are dropped.
    versions: tuple[tuple[LibraryVersion, LibraryVersion | None], ...] = ()
    #: Put before the name of each version that the file defines.
    version_prefix: str = ""
    #: Whether its relocations must suit a loader older than glibc 2.36.
    plain_relocations: bool = False

    @property
    def adds_names(self) -> bool:
        """Whether a new name must be added to the file."""
        return bool(self.soname or self.search_path or self.renames or self.interpreter)

    def with_tables_of(self, other: "Edit") -> "Edit":
        """Add another edit's changes to symbols, versions and relocations."""
        return self._replace(
            rebind=self.rebind + other.rebind,
            undefine=self.undefine + other.undefine,
            demote=self.demote | other.demote,
            versions=self.versions + other.versions,
            version_prefix=self.version_prefix or other.version_prefix,
            plain_relocations=self.plain_relocations or other.plain_relocations,
        )

    def needed_after(self, before: Elf) -> tuple[NeededEntry, ...]:
        """Return the file's links once `renames` and `unlink` are applied."""
        renames = dict(self.renames)
        return tuple(
            NeededEntry(renames.get(name, name), tag) for name, tag in before.needed if name not in self.unlink
        )

    def stale_paths(self, before: Elf) -> list[str]:
        """List the paths of the build that the file no longer uses, and that are to be erased from its strings."""
        stale = [name for name in (*dict(self.renames), *self.unlink) if "/" in name]
        stale += [before.soname] if self.soname and before.soname and "/" in before.soname else []
        if self.search_path is not None:
            stale += [":".join(entries) for entries in (before.rpath, before.runpath) if entries]
        return stale

    def imports_after(self, before: Elf) -> set[Import]:
        """Return the file's imports once its tables are rewritten."""
        rebind, versions = dict(self.rebind), dict(self.versions)

        def after(symbol: Import) -> Import:
            moved = versions.get((symbol.library or "", symbol.version or ""))
            return rebind.get(symbol) or (Import(symbol.name, *moved, symbol.weak) if moved else symbol)

        return {*map(after, before.symbols.imports), *self.undefine}


NO_EDIT = Edit()
