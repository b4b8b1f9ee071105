"""Tell whether an ELF file loads libraries at run time, beyond its DT_NEEDED entries."""

from wheelfix._elf.facts import Elf

#: The C library's functions, and their wrappers in libltdl, GModule and NSPR.
_DLOPEN_FUNCTIONS = frozenset(
    {
        *("dlopen", "dlmopen"),
        *("lt_dlopen", "lt_dlopenext"),
        *("g_module_open", "g_module_open_full"),
        *("PR_LoadLibrary", "PR_LoadLibraryWithFlags"),
    }
)


def opens_libraries(elf: Elf) -> bool:
    """Tell whether the file imports dlopen or a wrapper of it. A weak import counts, since the loader binds it too."""
    return any(symbol.name in _DLOPEN_FUNCTIONS for symbol in elf.symbols.imports)
