"""`Edit`: the changes to make to one ELF file, as data."""

from typing import NamedTuple

from wheelfix._elf.facts import Elf, NeededEntry
from wheelfix._elf.image import DT_AUXILIARY
from wheelfix._elf.strippable import StripLevel
from wheelfix._elf.symbols import Import

#: A DT_NEEDED name, and one of that library's symbol versions.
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
    #: A new DT_AUXILIARY entry: a library whose symbols replace the file's own wherever the loader finds it.
    auxiliary: str | None = None
    interpreter: str | None = None
    clear_execstack: bool = False

    #: All its DT_NEEDED names afterwards, in order. This has the dynamic tables rewritten, which the fields
    #: below need. Outside x86_64 and aarch64, the only one of them that is possible is `rebind`, to unversioned names.
    needed_names: tuple[str, ...] | None = None
    #: Undefined symbols that get another name or version.
    rebind: tuple[tuple[Import, Import], ...] = ()
    #: Definitions that become undefined symbols, to be taken from another library.
    undefine: tuple[Import, ...] = ()
    #: STB_GNU_UNIQUE definitions that become ordinary ones. As before, the file is never unloaded.
    demote: frozenset[str] = frozenset()
    #: Verneed entries that are replaced, along with their symbols' versions, or dropped.
    versions: tuple[tuple[LibraryVersion, LibraryVersion | None], ...] = ()
    #: A prefix for the name of each version that the file defines.
    version_prefix: str = ""
    #: Versions that the file now defines, each with the indexes of the definitions that move to it.
    define: tuple[tuple[str, tuple[int, ...]], ...] = ()
    #: Verneed entries to add, although no symbol has them.
    require: tuple[LibraryVersion, ...] = ()
    #: Versions, needed or defined, for whose symbols glibc must not accept an unversioned namesake.
    hide: frozenset[str] = frozenset()
    #: Whether its relocations must suit a loader older than glibc 2.36.
    plain_relocations: bool = False

    @property
    def adds_names(self) -> bool:
        """Whether the file gets a new SONAME, search path, DT_NEEDED name or interpreter."""
        return bool(self.soname or self.search_path or self.renames or self.auxiliary or self.interpreter)

    def with_tables_of(self, other: "Edit") -> "Edit":
        """Add another edit's changes to symbols, versions and relocations."""
        return self._replace(
            rebind=self.rebind + other.rebind,
            undefine=self.undefine + other.undefine,
            demote=self.demote | other.demote,
            versions=self.versions + other.versions,
            version_prefix=self.version_prefix or other.version_prefix,
            define=self.define + other.define,
            require=self.require + other.require,
            hide=self.hide | other.hide,
            plain_relocations=self.plain_relocations or other.plain_relocations,
        )

    def without_tables(self) -> "Edit":
        """Return the changes that need no rewrite of the dynamic tables."""
        return self._replace(**{name: getattr(NO_EDIT, name) for name in _TABLE_FIELDS})

    def needed_after(self, before: Elf) -> tuple[NeededEntry, ...]:
        """Return the file's DT_NEEDED entries once `renames`, `unlink` and `auxiliary` are applied."""
        renames = dict(self.renames)
        kept = (NeededEntry(renames.get(name, name), tag) for name, tag in before.needed if name not in self.unlink)
        return (NeededEntry(self.auxiliary, DT_AUXILIARY), *kept) if self.auxiliary else tuple(kept)

    def stale_paths(self, before: Elf) -> list[str]:
        """List the build machine's paths that the file no longer uses, which are erased from its string table."""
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
_TABLE_FIELDS = Edit._fields[Edit._fields.index("needed_names") :]
