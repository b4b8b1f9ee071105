"""What PyPI rejects in a wheel's file name, zip, RECORD and entry points."""

import configparser
import os
import re
from collections.abc import Iterator

from wheelfix._model import limits
from wheelfix._model.findings import Finding, error
from wheelfix._model.text import abbreviate, size_text
from wheelfix._wheel.framing import CONTROL_CHARACTERS, form_faults
from wheelfix._wheel.installable import SCRIPT_GROUPS, read_entry_points
from wheelfix._wheel.wheel import Wheel

_LINUX = "x86_64|i686|aarch64|armv7l|ppc64le|s390x"
_PLATFORM = re.compile(
    rf"""any | win32 | win_(amd64|arm64|ia64) | linux_armv[67]l
    | manylinux(1|2010)_(x86_64|i686) | manylinux2014_({_LINUX}|ppc64)
    | manylinux_\d+_\d+_({_LINUX}|ppc64|riscv64) | musllinux_\d+_\d+_({_LINUX}|riscv64)
    | macosx_(10_\d+|(1[1-5]|2[6-9])_0)_(ppc|ppc64|i386|x86_64|arm64|intel|fat|fat3|fat64|universal|universal2)
    | ios_\d+_\d+_(arm64|x86_64)_iphone(os|simulator) | android_\d+_(armeabi_v7a|arm64_v8a|x86|x86_64)
    | pyemscripten_\d+_\d+_wasm32""",
    re.VERBOSE,
)
#: PyPI keeps METADATA in a file of the wheel's name plus ".metadata".
_LONGEST_NAME = 255 - len(".metadata")


def archive_faults(wheel: Wheel) -> Iterator[Finding]:
    """Find all that PyPI rejects outside METADATA, whatever a project's limit on size."""
    # A repair copies any other wheel as it is.
    is_repairable = bool(wheel.binaries) and not wheel.name.for_other_system
    mend = "a repair corrects this" if is_repairable else "build the wheel again, with a current build backend"
    yield from _name_faults(wheel, mend)
    for problem, members in form_faults(wheel).items():
        message = f"PyPI rejects {problem}" + (f": {abbreviate(members)}" if members[0] else "")
        remedy = "rename the file" if problem == CONTROL_CHARACTERS else mend
        yield error("pypi-archive", message, file=members[0] or None, remedy=remedy)
    entries = wheel.reader.entries
    unpacked = sum(entry.size for entry in entries)
    if wheel.reader.size < limits.smallest_for_pypi(unpacked):
        largest = max(entries, key=lambda entry: entry.size - entry.compressed_size).name
        message = (
            f"PyPI takes the wheel for a zip bomb: it unpacks to {size_text(unpacked)}, "
            f"over {limits.PYPI_RATIO} times its size, mostly through {largest}"
        )
        remedy = mend if is_repairable else "compress that file before it goes into the wheel"
        yield error("pypi-archive", message, file=largest, remedy=remedy)
    yield from _entry_point_faults(wheel)


def _name_faults(wheel: Wheel, mend: str) -> Iterator[Finding]:
    name, filename = wheel.name, os.path.basename(wheel.path)

    def fault(problem: str, remedy: str) -> Finding:
        return error("pypi-name", f"PyPI rejects {problem}", file=filename, remedy=remedy)

    for platform in name.platforms:
        if not _PLATFORM.fullmatch(platform.lower()):
            is_mendable = platform.startswith("linux_") and wheel.binaries
            yield fault(f"the platform tag {platform}", "repair the wheel" if is_mendable else "use another index")
    if name.normalised != name:
        yield fault(f"the file name: {name.distribution} must be spelt {name.normalised.distribution}", mend)
    if "+" in name.version:
        yield fault(f"the local version {name.version}", "build a release whose version has no + part")
    if name.variant:
        yield fault(f"variant wheels, such as this one for {name.variant}", "use an index that takes variants")
    if len(filename) > _LONGEST_NAME:
        yield fault(f"a file name of over {_LONGEST_NAME} characters", "give the wheel fewer tags")


def _entry_point_faults(wheel: Wheel) -> Iterator[Finding]:
    try:
        parser = read_entry_points(wheel)
    except (UnicodeDecodeError, configparser.Error):
        # Every check reports this, since installers refuse it too.
        return
    for group in filter(parser.has_section, SCRIPT_GROUPS):
        for script in parser[group]:
            if not re.fullmatch(r"[\w.-]+", script):
                member = f"{wheel.name.stem}.dist-info/entry_points.txt"
                remedy = "use only letters, digits, dots, dashes and underscores"
                yield error("pypi-metadata", f"PyPI rejects the script name {script!r}", file=member, remedy=remedy)
