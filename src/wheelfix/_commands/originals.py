"""Keep the inputs that their outputs replace, where a folder is repaired into itself.

An installer would take an input that stayed, since pip ranks linux_x86_64 above every manylinux tag.
"""

import itertools
import math
import os
import shutil
from pathlib import Path

from wheelfix._commands.batch import WheelInput
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.results import RepairResult
from wheelfix._platforms.tags import linux_tags
from wheelfix._runtime.paths import file_status, is_dir, is_file, is_symlink, real_path
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.write.draft import Draft
from wheelfix._wheel.names import WheelName, parse_name

#: Installers read no subfolder, and the dot keeps this one out of `twine upload wheelhouse/*`.
ORIGINALS = ".originals"
_REMEDY = "choose another folder with -w"


def lies_beside(path: str, output: Path) -> bool:
    """Tell whether a file is in the output's folder."""
    return is_dir(output.parent) and real_path(os.path.dirname(path) or ".") == real_path(output.parent)


def gives_way(item: WheelInput, output: Path) -> bool:
    """Tell whether an input may be moved: it came from the output's folder, and the user did not name it."""
    return item.tolerance.movable and lies_beside(item.path, output)


def is_replaced(item: WheelInput, result: RepairResult) -> bool:
    """Tell whether the output is another file than the input, by its name or its bytes."""
    return result.status == "repaired" or result.output.name != os.path.basename(item.path)


def was_replaced_before(item: WheelInput) -> bool:
    """Tell whether an earlier run moved an input of this name, which `pip wheel` has since put back."""
    folder, name = os.path.split(item.path)
    return is_file(os.path.join(folder, ORIGINALS, name))


def review_input(item: WheelInput, result: RepairResult) -> list[Finding]:
    """Say what becomes of an input that shares a folder with its output."""
    if not (is_replaced(item, result) and lies_beside(item.path, result.output)):
        return []
    if item.tolerance.movable:
        return [moved_note(item.path)]
    names = os.path.basename(item.path), result.output.name
    if names[0] == names[1] or not _outranks(*(parse_name(name)[0] for name in names)):
        return []
    message = "an installer that reads this folder may take the input, which stays beside its output"
    remedy = f"name the folder instead, so that the input moves to {ORIGINALS}/ there; or {_REMEDY}"
    return [warning(Code.OUTRANKED_OUTPUT, message, file=item.path, remedy=remedy)]


def moved_note(path: str) -> Finding:
    """Say where an input goes."""
    kept = _place_for(path)
    return note(Code.INPUT_MOVED, f"the input moves to {kept}", file=kept)


def move_aside(path: str) -> None:
    """Move an input to the subfolder, in one atomic step."""
    kept = _place_for(path)
    with doing("move", f"{path} to {kept}", _REMEDY):
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        if is_symlink(path):
            # A relative link would lead nowhere from the subfolder.
            if not is_file(kept):
                os.symlink(real_path(path), kept)
            os.unlink(path)
        elif is_file(kept):
            # It has the same bytes. A rename would do nothing if the two are hard links.
            os.unlink(path)
        else:
            os.rename(path, kept)


def copy_aside(path: str, runtime: Runtime) -> None:
    """Copy an input to the subfolder before an output takes its name, so that the folder never lacks the wheel."""
    draft = Draft(_place_for(path), runtime)
    with doing("read", path), open(path, "rb") as source, draft.writing() as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())
    draft.commit()


def _place_for(path: str) -> str:
    """Return the input's path in the subfolder. If another file has that, it goes to a numbered folder there."""
    folder, name = os.path.split(path)
    numbers = itertools.chain([""], map(str, itertools.count(2)))
    places = (os.path.join(folder, ORIGINALS, number, name) for number in numbers)
    return next(place for place in places if _is_free_for(path, place))


def _is_free_for(path: str, place: str) -> bool:
    if file_status(place, follow_symlinks=False) is None:
        return True
    # A link would not keep the bytes of a file that is about to go.
    return is_file(place) and is_symlink(place) == is_symlink(path) and same_bytes(path, place)


def _outranks(old: WheelName, new: WheelName) -> bool:
    """Tell whether an installer that accepts both may prefer `old`. It takes the tag for the newest system."""

    def rank(name: WheelName) -> float:
        return max((tag.minor if tag.libc else math.inf for tag in linux_tags(name.platforms)), default=-1)

    return old.abis == new.abis and rank(old) >= rank(new)
