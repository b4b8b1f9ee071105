"""Find the data that a library reaches only through its settings.

Most settings are optional, and are the user's. But a library such as Anthy or MeCab learns from a file in /etc where
its dictionary is, and cannot start without that file.
"""

import os
import posixpath
import re

from wheelfix._elf.strings import Strings
from wheelfix._loader.host import Host
from wheelfix._provenance.privacy import is_under
from wheelfix._resources.locations import Location, NearbyFolders, is_named_after, project_name
from wheelfix._resources.parts import namesakes

_COMMENT = re.compile(r"(?m)^[ \t]*(#|;|//).*")
#: A path, which may start with a variable, as in ${datadir}/anthy/anthy.dic.
_PATH = re.compile(r"(?:\$[{(]?\w+[})]?|(?<![\w/.]))(/[\w.+/-]+)")


def data_behind(
    host: Host, settings: str, library: Location, source: str | None, strings: Strings, nearby: NearbyFolders
) -> list[str]:
    """List the library's paths that a file of its settings names, and that none of its own strings leads to."""
    folders = ("/etc/", f"{library.prefix}/etc/")
    name = next((settings[len(folder) :] for folder in folders if settings.startswith(folder)), "")
    if not name.startswith(tuple(filter(None, map(project_name, (posixpath.basename(library.file), source or ""))))):
        return []
    text = _COMMENT.sub("", os.fsdecode(host.read(settings, skip_forbidden=True)))
    own = list(namesakes(nearby.of(library, source), library, source)) if text else []
    found = set()
    for match in _PATH.finditer(text):
        rest = posixpath.normpath(match[1])
        paths = [posixpath.dirname(folder) + rest for folder in own] if match[0][0] == "$" else [rest]
        for path in filter(host.real, paths):
            # An installation script compiles a dictionary into /var/lib. The folder itself is for the library's state.
            is_generated = path.startswith("/var/lib/") and path.count("/") > 4
            if any(is_under(path, folder) for folder in own) or (
                is_generated and is_named_after(path.split("/")[3], library, source)
            ):
                found.add(path)
    known = [folder for folder in own if any(is_under(path, folder) for path in strings.paths)]
    return sorted(path for path in found if not any(is_under(path, folder) for folder in known))
