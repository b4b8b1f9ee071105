"""Read what --include-data and --exclude-data ask for."""

import os

from wheelfix._loader.host import Host
from wheelfix._model.codes import Code
from wheelfix._model.errors import OptionError, RefusedError
from wheelfix._model.findings import error
from wheelfix._model.options import Options
from wheelfix._provenance.history import History
from wheelfix._resources.records import AUTO, NONE
from wheelfix._wheel.contents import Contents


def new_requests(options: Options, host: Host, wheel: Contents, history: History) -> list[str]:
    """Return `auto` and the paths that no earlier repair has applied. Refuse any that it is too late for."""
    values = [os.fspath(path) for path in options.include_data]
    if "" in values:
        # It would stand for the current folder, and is more likely an unset variable.
        raise OptionError("--include-data is empty", "give a path, auto or none", options=["include_data"])
    if AUTO in values and NONE in values:
        raise OptionError("--include-data none contradicts auto", "drop one of them", options=["include_data"])
    requests = (value if value == AUTO else _absolute(value, host) for value in values if value != NONE)
    new = [request for request in dict.fromkeys(requests) if request not in history.data]
    imports = (symbol.name for elf in wheel.binaries.values() for symbol in elf.symbols.imports)
    if new and history.vendored and (AUTO in new or any(name.startswith("wheelfix_") for name in imports)):
        message = f"--include-data {new[0]} comes too late: {wheel.name.distribution} is repaired already"
        raise RefusedError(error(Code.CANNOT_SHIP_DATA, message, remedy="repair the wheel that the build made"))
    return new


def excluded_patterns(options: Options, host: Host) -> list[str]:
    """Make the paths of --exclude-data absolute. A name or a pattern stays as it is."""
    return [_absolute(path, host) if "/" in path and path[0] != "*" else path for path in options.exclude_data]


def _absolute(path: str, host: Host) -> str:
    return os.path.normpath("/" + host.inside(os.path.expanduser(path)).lstrip("/"))
