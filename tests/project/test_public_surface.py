"""All that wheelfix 0.1.0 made public is still there. A release may add to these lists, and never takes away."""

import dataclasses
import inspect
import json

import pytest

import wheelfix
from wheelfix._frontend.cli.arguments import parse_arguments
from wheelfix._model import codes

ERRORS = ["BadWheelError", "MachineError", "RefusedError", "UsageError"]
#: The parameters that may be given by position. Only the first is required.
FUNCTIONS = {"repair": ["wheel", "wheel_dir", "options"], "show": ["wheel", "options"], "check": ["wheel", "options"]}
RECORDS = {
    "CheckResult": "input status tag claimed loaded findings",
    "Finding": "code severity message file library version symbols chain details remedy",
    "Library": "name source rule size chain",
    "RepairResult": "input status output size tag reaches vendored moved patched findings",
    "Rung": "tag blockers",
    "ShowResult": "input status tag reaches vendored moved ladder findings",
}
#: Each default of Options, and the fields that have it.
DEFAULTS = [
    ("wheelhouse", "wheel_dir"),
    ("auto", "plat"),
    (".libs", "lib_sdir"),
    ("patchelf", "patcher"),
    (0, "jobs"),
    ((), "lib_dir exclude include vendor keep_name deny provided_by keep_rpath"),
    (None, "ldpaths sysroot python zip_compression_level patchelf"),
    (False, "only_plat no_update_tags retarget strip clear_execstack allow_execstack disable_isa_ext_check"),
    (False, "allow_pure_python_wheel dry_run load"),
]
#: The flags of each set of commands. One that ends in = takes a value.
FLAGS = [
    ("repair show check doctor lddtree", "--json --no-json --quiet --no-quiet --verbose --config="),
    ("repair show check doctor", "--python="),
    ("repair show check lddtree", "--sysroot="),
    ("repair show check", "--exclude= --deny= --provided-by= --jobs= --allow-execstack --no-allow-execstack"),
    ("repair show check", "--disable-isa-ext-check --no-disable-isa-ext-check"),
    ("repair show lddtree", "--lib-dir= --ldpaths="),
    ("repair show", "--plat= --include= --vendor= --keep-name= --keep-rpath= --lib-sdir= --only-plat --no-only-plat"),
    ("repair show", "--no-update-tags --update-tags --retarget --no-retarget --strip --no-strip --clear-execstack"),
    ("repair show", "--no-clear-execstack --allow-pure-python-wheel --no-allow-pure-python-wheel"),
    ("repair", "--wheel-dir= --zip-compression-level= --patcher= --patchelf= --dry-run --no-dry-run"),
    ("check", "--load --no-load"),
]
SHORT_FLAGS = {
    "-w1": "--wheel-dir=1",
    "-L1": "--lib-sdir=1",
    "-z1": "--zip-compression-level=1",
    "-j1": "--jobs=1",
    "-q": "--quiet",
    "-v": "--verbose",
}
CODES = """
ambiguous-library backslash-names bad-dates bad-member bad-metadata bad-name bad-search-path bad-symlink bad-zip
binary-in-purelib broken-elf broken-elf-data build-path cannot-patch cannot-retarget certificate-path cluster-library
control-characters copied-across-schemes copyleft denied-library download-name driver-in-wheel driver-left-out
duplicate-member embeds-python executable-stack executable-stack-cleared executable-stack-program
executable-stack-waived false-tag false-tag-dropped file-collision folder-entries folder-spelling foreign-binary
foreign-loader included-twice internal-error interpreter-corrected isa-level isa-level-waived last-resort launcher
libpython-unlinked library-excluded library-not-allowed library-shared linux-tag load-failed load-impossible loaded-by
member-outside missing-entry-point missing-library missing-mode missing-version mixed-libc module-not-found
name-encoding needs-libpython newer-glibc no-dlopen no-fixed-path no-licence not-a-binary not-shared nothing-to-load
other-system output-collision over-limit over-pypi-limit packed-relocations page-alignment patch-failed
payload-displaced plugin-path private-runtime private-version provider-optional provider-unpinned pure-wheel python-fpe
repeated-member retarget-difference retarget-hint retargeted rpath-dropped second-openmp stale-header static-tls
stray-bytes stray-library symbols-on-trust symlink-entries system-error system-name tag-out-of-reach tags-differ
target-origin too-new-version tool-failed tool-missing tool-too-old undefined-symbol unicode-path unicode-width
unknown-version unlinked-symbol unmatched-pattern unproven-library unreachable-library unreadable unreliable-symbol
unrequired-provider untidy-names unusable-library unversioned-need unversioned-symbol usage verify-failed wheel-bom
wheel-file-untidy would-replace-input wrong-architecture wrong-interpreter wrong-platform wrong-record zip-features
"""


def test_the_names_of_the_package():
    assert {*ERRORS, *FUNCTIONS, *RECORDS, "Options", "WheelfixError"} <= set(wheelfix.__all__)
    assert all(issubclass(getattr(wheelfix, name), wheelfix.WheelfixError) for name in ERRORS)


@pytest.mark.parametrize(("name", "released"), FUNCTIONS.items())
def test_the_parameters_of_the_functions(name, released):
    signature = inspect.signature(getattr(wheelfix, name))
    assert list(signature.bind(*released).arguments) == released
    assert list(signature.bind(**dict.fromkeys(released), strip=True).arguments)[: len(released)] == released
    assert list(signature.bind("a.whl").arguments) == ["wheel"]


@pytest.mark.parametrize(("name", "released"), RECORDS.items())
def test_the_records_are_made_from_their_released_fields_alone(name, released):
    values = {field: f"the {field}" for field in released.split()}
    assert values.items() <= dataclasses.asdict(getattr(wheelfix, name)(**values)).items()


def test_the_options_and_their_defaults():
    released = {name: default for default, names in DEFAULTS for name in names.split()}
    options = wheelfix.Options()
    assert {name: getattr(options, name) for name in released} == released
    assert wheelfix.Options(**released) == options


@pytest.mark.parametrize(("commands", "flags"), FLAGS)
def test_the_flags_of_each_command(commands, flags):
    for command in commands.split():
        for flag in flags.split():
            _, operands, given = parse_arguments([command, flag.replace("=", "=1"), "operand"])
            # argparse also takes a flag for the start of a longer one, which would set another option.
            (option,) = given
            assert operands == ["operand"]
            assert option.removeprefix("no_") == flag.strip("-=").removeprefix("no-").replace("-", "_")


@pytest.mark.parametrize(("short", "long"), SHORT_FLAGS.items())
def test_the_short_flags(short, long):
    assert parse_arguments(["repair", short, "a.whl"]) == parse_arguments(["repair", long, "a.whl"])


def test_the_fields_of_the_json_reports(lab):
    def assert_has(entry, fields):
        assert set(fields.split()) - entry.keys() == set()

    module = lab.chain()
    wheel = lab.wheel({"pkg/native.so": module, "pkg/new.so": lab.library("new.so", "int statx(); void *p = statx;")})
    repair, show, check = (lab.report(command, wheel) for command in ("repair", "show", "check"))
    assert_has(repair, RECORDS["RepairResult"])
    assert_has(repair["vendored"][0], RECORDS["Library"])
    assert_has(show, RECORDS["ShowResult"] + " output")
    assert_has(show["ladder"][0], RECORDS["Rung"])
    assert_has(check, RECORDS["CheckResult"] + " output")
    assert_has(check["findings"][0], RECORDS["Finding"])
    assert_has(lab.report("repair", "absent.whl"), "input status output tag findings")
    for command in ("doctor", "lddtree"):
        document = json.loads(lab.run(command, "--json", module).stdout)
        assert document["version"] == 1
        assert_has(document["files"][0], "input path status python needs findings")
        assert_has(document["files"][0]["needs"][0], "name path rule optional tried shadows needs")


def test_the_finding_codes():
    assert set(CODES.split()) - set(codes.CODES) == set()
