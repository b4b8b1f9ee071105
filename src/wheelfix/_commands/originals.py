"""Keep the inputs that their outputs replace, where a folder is repaired into itself.

An installer would take an input that stayed, since pip ranks linux_x86_64 above every manylinux tag.
The subfolder can itself be repaired with other options, so its top holds only the latest original of each wheel.
Earlier builds and earlier outputs go to numbered folders there.
"""

import itertools
import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path

from wheelfix._commands.batch import WheelInput
from wheelfix._commands.rivals import is_portable, name_of_wheel, outranks, rivals
from wheelfix._model.codes import Code
from wheelfix._model.errors import doing
from wheelfix._model.findings import Finding, note, warning
from wheelfix._model.results import RepairResult
from wheelfix._runtime.paths import file_status, is_dir, is_file, is_symlink, real_path
from wheelfix._runtime.runtime import Runtime
from wheelfix._runtime.scratch import same_bytes
from wheelfix._stages.write.draft import Draft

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
    return is_file(_top_place(item.path))


def is_earlier_output(path: str) -> bool:
    """Tell whether a wheel with a portable tag has an original, in the subfolder or about to move there."""
    name, folder = name_of_wheel(path), os.path.dirname(path)
    if not is_portable(name) or is_file(_top_place(path)):
        return False
    is_beside = any(not is_portable(other) for _, other in rivals(name, folder))
    return is_beside or any(rivals(name, os.path.join(folder, ORIGINALS)))


def review_rivals(item: WheelInput, result: RepairResult, leaving: Collection[str]) -> Iterator[Finding]:
    """Warn of each wheel that stays in the output's folder, and that installers would take in the output's place.

    `leaving` holds the names of those that this run moves or overwrites. A folder may have a wheel for each of several
    systems on purpose, so a portable rival counts only where the input has been repaired into this folder before.
    """
    if not is_replaced(item, result):
        return
    name, folder = name_of_wheel(result.output), str(result.output.parent)
    is_again = lies_beside(item.path, result.output.parent / ORIGINALS / result.output.name) or (
        gives_way(item, result.output) and was_replaced_before(item)
    )
    for path, other in rivals(name, folder):
        if os.path.basename(path) in leaving or not outranks(other, name):
            continue
        if lies_beside(item.path, result.output) and other == name_of_wheel(item.path):
            message = "an installer that reads this folder may take the input, which stays beside its output"
            remedy = f"name the folder instead, so that the input moves to {ORIGINALS}/ there; or {_REMEDY}"
            yield warning(Code.OUTRANKED_OUTPUT, message, file=item.path, remedy=remedy)
        elif is_again or not is_portable(other):
            message = f"an installer that reads this folder may take {path} instead of the new output"
            yield warning(Code.OUTRANKED_OUTPUT, message, file=path, remedy=f"remove that wheel, or {_REMEDY}")


def moved_note(kept: str) -> Finding:
    """Say where an input goes."""
    return note(Code.INPUT_MOVED, f"the input moves to {kept}", file=kept)


def place_for(path: str, *, is_superseded: bool) -> str:
    """Return an input's path in the subfolder. `is_superseded` says that another input's repair takes its name."""
    return _numbered_place(path, path) if is_superseded or is_earlier_output(path) else _top_place(path)


def move_aside(path: str, kept: str) -> None:
    """Move an input to its place in the subfolder."""
    _make_room(path, kept)
    _move(path, kept)


def copy_aside(path: str, kept: str, runtime: Runtime) -> None:
    """Copy an input to the subfolder before an output takes its name, so that the folder never lacks the wheel."""
    _make_room(path, kept)
    draft = Draft(kept, runtime)
    with doing("read", path), open(path, "rb") as source, draft.writing() as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fsync(file.fileno())
    draft.commit()


def _make_room(path: str, kept: str) -> None:
    """Move another file that has an input's place, such as an earlier build, to a numbered folder."""
    if not _is_free_for(path, kept):
        _move(kept, _numbered_place(path, kept))


def _move(path: str, kept: str) -> None:
    """Move a file to a place that is free for it, in one atomic step."""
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


def _top_place(path: str) -> str:
    folder, name = os.path.split(path)
    return os.path.join(folder, ORIGINALS, name)


def _numbered_place(path: str, file: str) -> str:
    """Return the first numbered place for the input at `path` that is free for `file`."""
    folder, name = os.path.split(_top_place(path))
    places = (os.path.join(folder, str(number), name) for number in itertools.count(2))
    return next(place for place in places if _is_free_for(file, place))


def _is_free_for(path: str, place: str) -> bool:
    if file_status(place, follow_symlinks=False) is None:
        return True
    # A link would not keep the bytes of a file that is about to go.
    return is_file(place) and is_symlink(place) == is_symlink(path) and same_bytes(path, place)
