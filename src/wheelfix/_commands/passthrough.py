"""Decide when a wheel is copied unchanged instead of being repaired."""

from wheelfix._commands.batch import Tolerance
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import Options
from wheelfix._platforms.libc import ANDROID_REMEDY
from wheelfix._stages.plan.stage import Plan
from wheelfix._wheel.contents import is_extension
from wheelfix._wheel.pypi_rules import archive_violations
from wheelfix._wheel.wheel import Wheel


def nothing_to_repair(wheel: Wheel, tolerance: Tolerance, options: Options) -> Finding | None:
    """Return the reason to copy a wheel that has no Linux binaries, or None if there is something to repair.

    Such a wheel is usually a mistake, so it is refused unless `tolerance` or the options allow it.
    """
    if wheel.name.for_other_system:
        system, remedy = ", ".join(wheel.name.platforms), "use delocate on macOS, delvewheel on Windows"
        if system.startswith("android"):
            system, remedy = "Android", ANDROID_REMEDY
        message = f"{wheel.name} is for {system}, not for Linux"
        if not tolerance.no_binaries:
            raise RefusedError(error(Code.OTHER_SYSTEM, message, remedy=remedy))
        return note(Code.OTHER_SYSTEM, message)
    if tolerance.published and wheel.name.platforms == ("any",) and _suits_any_system(wheel):
        return note(Code.PUBLISHED_WHEEL, "it is for any platform on purpose, so it is copied as it is")
    if wheel.binaries or (options.include and not tolerance.no_includes):
        return None
    message = f"{wheel.name} has no binaries"
    if options.include:
        return note(
            Code.PURE_WHEEL, message, remedy="--include applies to a pure wheel only where it is named, not its folder"
        )
    if not (tolerance.no_binaries or options.allow_pure_python_wheel):
        remedy = "check that the build compiled its extensions, or pass --allow-pure-python-wheel"
        raise RefusedError(error(Code.PURE_WHEEL, message, remedy=remedy))
    if any(platform.startswith("linux") for platform in wheel.name.platforms):
        return warning(Code.PURE_WHEEL, f"{message}, yet a linux tag", remedy="check that the build compiled them")
    return note(Code.PURE_WHEEL, message)


def _suits_any_system(wheel: Wheel) -> bool:
    """Tell whether the binaries are helpers for the code to choose from: static ones, or some for each processor."""
    binaries = wheel.binaries
    if not binaries or any(is_extension(place, elf) for place, elf in binaries.items()):
        return False
    is_static = all(elf.is_program and not elf.needed for elf in binaries.values())
    return is_static or len({elf.arch for elf in binaries.values()}) > 1


def should_copy_unchanged(wheel: Wheel, plan: Plan, options: Options) -> bool:
    """Tell whether the plan changes so little that the input should be copied byte for byte."""
    old, new = wheel.name, plan.manifest.name
    if not plan.manifest.same_files or options.zip_compression_level is not None:
        return False
    if (old.stem, set(old.tags)) != (new.stem, set(new.tags)) or plan.adds_provenance:
        return False
    return not archive_violations(wheel)
