"""Decide when a wheel is copied unchanged instead of being repaired."""

from wheelfix._commands.batch import Tolerance
from wheelfix._model.codes import Code
from wheelfix._model.errors import RefusedError
from wheelfix._model.findings import Finding, error, note, warning
from wheelfix._model.options import Options
from wheelfix._platforms.libc import ANDROID_REMEDY
from wheelfix._platforms.tags import best_tag
from wheelfix._stages.plan.stage import Plan
from wheelfix._stages.resolve.target import Target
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


def should_copy_unchanged(wheel: Wheel, plan: Plan, target: Target, tolerance: Tolerance, options: Options) -> bool:
    """Tell whether the plan changes so little that the input should be copied byte for byte."""
    old, new = wheel.name, plan.manifest.name
    if not plan.manifest.same_files or options.zip_compression_level is not None:
        return False
    if not tolerance.modest_tags:
        if (old.stem, set(old.tags)) != (new.stem, set(new.tags)) or plan.adds_provenance:
            return False
        return not archive_violations(wheel)
    # One more tag is not worth changing the hash of someone else's wheel.
    claimed = best_tag(old.platforms)
    reaches_far_enough = not target.wanted or bool(claimed and claimed.minor <= target.wanted.minor)
    asked = options.exclude or options.allow_execstack or options.disable_isa_ext_check
    return set(old.tags) <= set(new.tags) and reaches_far_enough and not (plan.adds_provenance and asked)
