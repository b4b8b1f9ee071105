"""Build a library of the newer parts of libstdc++, from the compiler's libstdc++.a, to use with an older system copy.

Red Hat's GCC toolsets do the same at build time, with libstdc++_nonshared.a. Whatever the system's copy defines must
still come from there: a second locale, facet id or empty string in the process would break it. The rules name the
families of symbols that need no other state.
"""

import hashlib
from collections.abc import Collection

from wheelfix._elf.archive import Archive, ArchiveError, ObjectFile
from wheelfix._elf.facts import read_elf
from wheelfix._elf.image import ElfError
from wheelfix._loader.graph import Binary, Edge, LibrarySource
from wheelfix._model.errors import doing
from wheelfix._platforms import tables
from wheelfix._provenance.package import NONSHARED_LIBRARY
from wheelfix._retarget.obstacles import ObstaclesByFile, chosen_rules, map_rules
from wheelfix._retarget.rules import Rule, fixes, rules_for
from wheelfix._stages.rewrite.compiler import CompileError, Compiler
from wheelfix._stages.rewrite.pending import PendingFile

_FLAGS = ["-shared", "-s", "-fno-lto", "-static-libgcc", "-Wl,--gc-sections", "-Wl,-Bsymbolic"]
#: Its exceptions and virtual tables may outlive the library that loaded it.
_FLAGS += ["-Wl,-z,nodelete", "-Wl,-z,defs,-z,noexecstack,-z,relro,-z,now"]
#: Static destructors need __dso_handle. The start files that define it would bring the build machine's ISA level.
_START = '__attribute__((visibility("hidden"))) void *__dso_handle = &__dso_handle;\n'
_REMEDY = "name the compiler that built it in CC, with its static libstdc++ installed"


def supply_nonshared(
    found: ObstaclesByFile, arch: str, minor: int, compiler: Compiler
) -> tuple[ObstaclesByFile, PendingFile | None]:
    """Build the library that the "nonshared" rules call for, and return it with the rules pointed at it.

    A rule for a symbol that the compiler lacks becomes a refusal, so that the next rule applies.
    """
    wanted = {rule.name for _, _, rule in chosen_rules(found, minor) if rule.treatment == "nonshared"}
    if not wanted:
        return found, None
    names, library, reason = list[str](), None, "the compiler's libstdc++.a lacks it"
    try:
        archive, versions = _read_libstdcxx(arch, compiler)
        if names := sorted(wanted & archive.index.keys()):
            key = f"nonshared:{arch}:{minor}:{','.join(names)}"
            library = compiler.once(
                key, lambda: _link(key, names, _members(archive, names, versions, arch, minor), arch, compiler)
            )
    except CompileError as cause:
        names, reason = [], str(cause)

    def revise(rule: Rule) -> Rule:
        if rule.treatment != "nonshared":
            return rule
        if library is None or rule.name not in names:
            return Rule("refuse", remark=reason, floor=None, remedy=_REMEDY)
        (version,) = library.binary.elf.symbols.defined_versions.values()
        return rule._replace(home=NONSHARED_LIBRARY, version=version)

    return map_rules(found, revise), library


def _read_libstdcxx(arch: str, compiler: Compiler) -> tuple[Archive, dict[str, str]]:
    """Return the compiler's static libstdc++, and the version of each symbol that its shared one exports."""
    static, shared = (compiler.locate(arch, name) for name in ("libstdc++.a", "libstdc++.so.6"))
    try:
        with doing("read", static), open(static, "rb") as file:
            archive = Archive(file.read())
        with doing("read", shared):
            elf = read_elf(shared)
    except (ArchiveError, ElfError):
        elf = None
    if elf is None or elf.arch != arch:
        raise CompileError(f"{static} and {shared} cannot be read as libraries for {arch}")
    return archive, {
        symbol.name: symbol.version for symbol in elf.symbols.exports() if symbol.default and symbol.version
    }


def _members(
    archive: Archive, names: Collection[str], versions: dict[str, str], arch: str, minor: int
) -> list[ObjectFile]:
    """Return the object files that define these symbols and their helpers, minus what another library provides."""
    fixed = [fix.row for fix in fixes(arch) if fix.row.rule.treatment == "nonshared" and minor < fix.minor]

    def treatment(name: str) -> str | None:
        """Say how a symbol is provided. One that the shared library hides can only come from the static one."""
        if name not in versions or any(row.rule_for(name) for row in fixed):
            return "nonshared"
        if (tables.first_allowing_version(arch, versions[name]) or minor + 1) <= minor:
            return "system"
        return next((rule.treatment for rule in rules_for(arch, name, versions[name])), None)

    members: dict[int, ObjectFile] = {}
    needed = list(names)
    for name in needed:
        position = archive.index.get(name)
        if position is None or position in members or treatment(name) != "nonshared":
            continue
        try:
            member = members[position] = archive.member(position)
        except ArchiveError:
            raise CompileError("the compiler's libstdc++.a is damaged, or holds no machine code") from None
        member.undefine(lambda symbol: treatment(symbol) not in ("nonshared", None))
        needed += member.undefined()
    return list(members.values())


def _link(key: str, names: Collection[str], members: list[ObjectFile], arch: str, compiler: Compiler) -> PendingFile:
    write = compiler.runtime.scratch.write
    # The version keeps the symbols apart from the system's, and from another compiler's in another wheel.
    version = f"WHEELFIX_{hashlib.sha256(b''.join(member.data for member in members)).hexdigest()[:8]}"
    script = write(f"{version} {{ global: {'; '.join(names)}; local: *; }};\n".encode())
    arguments = [*_FLAGS, "-fPIC", "-nostartfiles", "-x", "c", write(_START.encode()), "-x", "none"]
    arguments += [write(bytes(member.data)) for member in members]
    arguments += ["-Xlinker", f"--version-script={script}", "-Wl,--as-needed", "-l:libstdc++.so.6", "-lm", "-lpthread"]
    # The process must have one unwinder, the system's, but newer arithmetic has to be built in.
    path, elf = compiler.compile(arch, NONSHARED_LIBRARY, [*arguments, "-lgcc", "-l:libgcc_s.so.1"])
    binary = Binary(key, NONSHARED_LIBRARY, elf, path=path, generated=True)
    return PendingFile(binary, [Edge(entry.name, LibrarySource.SYSTEM) for entry in elf.needed])
