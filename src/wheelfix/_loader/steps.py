"""The places where a library is looked for, and the rule behind each."""

from enum import Enum
from typing import NamedTuple


class SearchRule(Enum):
    """Why a place is searched. The value is the wording in reports, with a slot for `Step.subject`."""

    # The loader's rules.
    PATH = "its path"
    RPATH = "RPATH"
    RUNPATH = "RUNPATH"
    INHERITED_RPATH = "RPATH of {}"
    INHERITED_RUNPATH = "RUNPATH of {}"
    LD_LIBRARY_PATH = "LD_LIBRARY_PATH"
    CACHE = "ld.so.cache"
    DEFAULT = "default directory"
    LD_PRELOAD = "LD_PRELOAD"
    PRELOAD_FILE = "/etc/ld.so.preload"
    ALREADY_LOADED = "already loaded"
    LOADER = "the loader itself"
    # Rules that only a repair has.
    LIB_DIR = "--lib-dir"
    LDPATHS = "--ldpaths"
    AUDITWHEEL_LD_LIBRARY_PATH = "AUDITWHEEL_LD_LIBRARY_PATH"
    LD_SO_CONF = "ld.so.conf"
    WHEEL = "the wheel"
    RECORD = "an earlier repair"
    RETARGET = "--retarget"
    REDIRECT = "redirection"
    # Where doctor looks for a better copy.
    BESIDE_DEPENDENT = "beside the file that needs it"
    DISTRIBUTION = "installed with {}"
    CONDA_PREFIX = "under CONDA_PREFIX"
    BESIDE_PROGRAMS = "beside {} on PATH"

    @property
    def is_rpath(self) -> bool:
        """Whether it is a DT_RPATH entry, of the file itself or of one that loaded it."""
        return self in (SearchRule.RPATH, SearchRule.INHERITED_RPATH)

    @property
    def is_from_dynamic_section(self) -> bool:
        """Whether it comes from a dynamic section, which a repair rewrites."""
        return self.is_rpath or self in (SearchRule.RUNPATH, SearchRule.INHERITED_RUNPATH, SearchRule.PATH)


class Step(NamedTuple):
    """One place where the loader looks, and the rule that sends it there."""

    rule: SearchRule
    directory: str = ""
    #: True where the real loader would not look.
    last_resort: bool = False
    #: The file, distribution or folder that the rule's wording names.
    subject: str = ""
    #: True for a directory of the installed wheel, which does not exist on the build machine.
    in_wheel: bool = False
    #: For the place of a vendored library: a library from outside the wheel that depends on it too.
    also_loaded_by: str = ""

    def __str__(self) -> str:
        return f"{self.directory} ({self.reason})" if self.directory else self.reason

    @property
    def reason(self) -> str:
        """The rule, as reports word it."""
        return self.rule.value.format(self.subject)


ALREADY_LOADED = Step(SearchRule.ALREADY_LOADED)
#: The wheel holds the library, but no search path reaches it.
UNREACHABLE_IN_WHEEL = Step(SearchRule.WHEEL)
#: An earlier repair left the library out on purpose.
RECORDED = Step(SearchRule.RECORD)
