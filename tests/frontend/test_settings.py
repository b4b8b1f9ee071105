"""[tool.wheelfix]: parsing, precedence, and the errors for mistakes."""

import json
import shutil
import subprocess
import sys

import pytest

from wheelfix import Options, UsageError
from wheelfix._frontend.cli.arguments import parse_arguments
from wheelfix._frontend.settings import combine, load_settings
from wheelfix._model.options import SPECS, flag

from support.lab import PROJECT, platforms, sh, vendored

HEADING = "[tool.wheelfix]\n"
TAG, OTHER_TAG = "manylinux_2_28_x86_64", "manylinux_2_17_x86_64"


@pytest.fixture
def options(tmp_path, monkeypatch):
    """options(body, *words, **environ) is what a command gets beside a pyproject.toml. Bytes are the whole file."""
    monkeypatch.chdir(tmp_path)

    def resolve(body, *words, command="repair", **environ):
        (tmp_path / "pyproject.toml").write_bytes(body if isinstance(body, bytes) else (HEADING + body).encode())
        _, _, flags = parse_arguments([command, "a.whl", *map(str, words)])
        return combine(command, flags, load_settings(flags.get("config")), environ)[0]

    return resolve


def complaint(options, *arguments, **environ):
    with pytest.raises(UsageError) as caught:
        options(*arguments, **environ)
    return str(caught.value)


@pytest.mark.parametrize("name", SPECS)
def test_every_option_means_the_same_in_the_file_as_its_flag(options, name):
    spec = SPECS[name]
    value = {"flag": True, "number": 3, "texts": ["one", "two"], "paths": ["one", "two"]}.get(spec.kind, "one")
    value = {"TAG": TAG, "CODE": ["copyleft", "linux-tag"], "SIZE": "3 MB", "URL": "./one"}.get(spec.metavar, value)
    value = spec.choices[-1] if spec.choices else value
    items = value if isinstance(value, list) else [value]
    words = [flag(name)] if value is True else [f"{flag(name)}={item}" for item in items]
    needed = {"debug_dir": ["--strip"], "trace": ["--test-command=true"]}.get(name, [])
    by_flag = options("", *words, *needed, command=spec.commands[0])
    assert getattr(by_flag, name) != getattr(Options(), name)
    for key in (name, flag(name)[2:]):
        assert options(f"{key} = {json.dumps(value)}", *needed, command=spec.commands[0]) == by_flag


SAVED = '[project]\nname = "démo"\n\n[tool.wheelfix]\nonly-plat = true\nexclude = ["libbar*"]\n'


@pytest.mark.parametrize(
    "data",
    [
        SAVED.encode("utf-8-sig"),
        SAVED.encode("utf-16"),
        ("\ufeff" + SAVED).encode("utf-16-be"),
        SAVED.replace("\n", "\r\n").encode("utf-8-sig"),
        SAVED.replace("\n", "\r").encode(),
        SAVED.replace("\n", "\r\r\n").encode(),
        ("\ufeff" + SAVED).encode("utf-8-sig"),
        SAVED.encode("utf-16-le"),
        SAVED.encode("utf-32"),
        SAVED.replace("only-plat", "only_plat").encode(),
        SAVED.replace('["libbar*"]', '"libbar*"').strip().encode(),
        b"[tool]\nwheelfix = { only-plat = true, exclude = 'libbar*' }",
        b"tool.wheelfix.only-plat = true\ntool.wheelfix.exclude = [\n  'libbar*',  # theirs\n]",
    ],
    ids=[
        "bom",
        "utf-16",
        "utf-16-be",
        "crlf",
        "cr",
        "crcrlf",
        "two-boms",
        "utf-16-le",
        "utf-32",
        "underscore",
        "string",
        "inline",
        "dotted",
    ],
)
def test_a_file_as_people_save_it_works(options, data):
    assert options(data) == Options(only_plat=True, exclude=["libbar*"])


@pytest.mark.parametrize(
    "body, phrase",
    [
        ("exclued = []", "has no setting exclued\n  hint: the nearest is exclude"),
        ("Only-Plat = true", "the nearest is only-plat"),
        ("lib_dirs = []", "the nearest is lib-dir"),
        ('platform = "auto"', "the nearest is plat"),
        ("z = 9", "the nearest is zip-compression-level"),
        ("only-plat = true\nonly_plat = false", "set twice"),
        ("strip = 1", "strip must be true or false, not 1"),
        ('strip = "True"', "write true, without quotes"),
        ('jobs = "2"', "write 2, without quotes"),
        ("jobs = true", "jobs must be a whole number"),
        ("jobs = 1.5", "jobs must be a whole number"),
        ("jobs = -1", "jobs is set in"),
        ("verbose = -1", "verbose must be a whole number from 0"),
        ("zip-compression-level = 10", "must be one of"),
        ('exclude = ["a", 1]', "exclude must be a list of strings"),
        ('deny = "liba.so, libb.so"', 'write a list: ["liba.so", "libb.so"]'),
        (f'plat = ["{TAG}"]', "plat must be a string"),
        ('plat = "manylinux2014"', "not a platform tag"),
        ('wheel-dir = "a\\u0000"', "NUL"),
        ('vendor = "libc.so.6"', "vendor is set in"),
        ("retarget = true\nno-update-tags = true", "no-update-tags is set in"),
        ("[tool.wheelfix.repair]\nstrip = true", "put its settings in [tool.wheelfix]"),
        ("strip = True", "\n  strip = True"),
        ("plat = \u201cauto\u201d", "write plain quotes"),
        (b"[wheelfix]\nstrip = true", "call it [tool.wheelfix]"),
        (b"[tools.wheelfix]\nstrip = true", "call it [tool.wheelfix]"),
        (b"[tool.WheelFix]\nstrip = true", "call it [tool.wheelfix]"),
        (b"[tool.wheel-fix]\nstrip = true", "call it [tool.wheelfix]"),
        (b'["tool.wheelfix"]\nstrip = true', "call it [tool.wheelfix]"),
        (b"[[tool.wheelfix]]\nstrip = true", "single brackets"),
        (SAVED.encode("latin-1"), "is not UTF-8 (line 2)"),
    ],
    ids=lambda value: ascii(value)[1:40],
)
def test_a_mistake_names_the_file_and_the_way_out(options, body, phrase):
    said = complaint(options, body)
    assert "pyproject.toml" in said and phrase in said


def test_the_file_may_be_toml_1_1(options):
    data = b'[tool]\nwheelfix = {\n  only-plat = true,  # a comment\n  exclude = "lib\\x62ar*",\n}'
    assert options(data) == Options(only_plat=True, exclude=["libbar*"])


def test_all_mistakes_are_told_at_once(options):
    said = complaint(options, "exclued = []\nstrip = 1\nonlyplat = true")
    assert "exclued" in said and "strip must" in said and "onlyplat" in said


@pytest.mark.parametrize("data", [b"", b"[broken", b"\xe9", b"[build-system]\nrequires = ['wheelfix']"])
def test_a_file_without_our_table_is_ignored_unless_it_is_named(options, data):
    assert options(data) == Options()
    assert "pyproject.toml" in complaint(options, data, "--config", "pyproject.toml")


def test_a_missing_config_is_an_error(options):
    assert "absent.toml: No such file" in complaint(options, "", "--config", "absent.toml")


def test_config_replaces_pyproject_and_anchors_its_own_paths(options, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/me")
    (tmp_path / "ci").mkdir()
    (tmp_path / "ci/fix.toml").write_text(
        f'{HEADING}wheel-dir = "out"\nlib-dir = ["../lib", "/abs", "~/lib"]\nsysroot = "root"\n'
        'ldpaths = ["a", "/b:c"]\n'
        'python = "python3"\npatchelf = "bin/patchelf"\ninclude = ["libx.so", "plugins/*.so"]\nexclude = "liby*"\n'
    )
    assert options("strip = true", "--config", "ci/fix.toml") == Options(
        wheel_dir="ci/out", lib_dir=["ci/../lib", "/abs", "/home/me/lib"], sysroot="ci/root", ldpaths="ci/a:/b:ci/c",
        python="python3", patchelf="ci/bin/patchelf", include=["libx.so", "ci/plugins/*.so"], exclude=["liby*"],
    )  # fmt: skip
    assert options("", "--config", "ci/fix.toml", "-w", "here").wheel_dir == "here"


def test_flags_beat_the_file_which_beats_the_variables(options):
    variables = {"AUDITWHEEL_PLAT": OTHER_TAG, "AUDITWHEEL_ZIP_COMPRESSION_LEVEL": "1", "AUDITWHEEL_PATCHER": "none"}
    body = f'plat = "{TAG}"\nzip-compression-level = 0\npatcher = "patchelf"'
    assert options("", **variables) == Options(plat=OTHER_TAG, zip_compression_level=1, patcher="none")
    assert options(body, **variables) == Options(plat=TAG, zip_compression_level=0)
    assert options(body, "--plat", "auto", "-z", "9", **variables) == Options(zip_compression_level=9)


@pytest.mark.parametrize(
    "body, words, expected",
    [
        ('exclude = ["a", "b"]', ["--exclude", "c"], Options(exclude=["c"])),
        ("strip = true\nno-update-tags = true", ["--no-strip", "--update-tags"], Options()),
        ("allow-execstack = true", ["--clear-execstack"], Options(clear_execstack=True)),
        ("no-update-tags = true", ["--retarget"], Options(retarget=True)),
        ('strip-debug = true\ndebug-dir = "d"', ["--no-strip-debug"], Options()),
        ('strip-debug = true\ndebug-dir = "d"', ["--strip"], Options(strip=True, debug_dir="d")),
        (
            'fail-on = ["warning", "copyleft"]',
            ["--ignore", "copyleft"],
            Options(fail_on=["warning"], ignore=["copyleft"]),
        ),
        ('ignore = ["copyleft"]', ["--fail-on", "copyleft"], Options(fail_on=["copyleft"])),
        ("retarget = true", ["--no-update-tags"], Options(no_update_tags=True)),
    ],
)
def test_a_flag_overrules_a_setting(options, body, words, expected):
    assert options(body, *words) == expected


def test_a_flag_does_not_lift_a_denial_unseen(options):
    assert "deny is set in pyproject.toml" in complaint(options, 'deny = "libgpl*"', "--include", "libgpl.so")


def test_retarget_ignores_the_images_variable_but_not_the_file(options):
    assert options("retarget = true", AUDITWHEEL_PLAT=OTHER_TAG).plat == "auto"
    assert options(f'plat = "{TAG}"', "--retarget", AUDITWHEEL_PLAT=OTHER_TAG).plat == TAG


@pytest.mark.parametrize("name", [spec.variable for spec in SPECS.values() if spec.variable])
def test_a_wrong_variable_is_named_and_an_empty_one_is_unset(options, name):
    assert name in complaint(options, "", **{name: "wrong"})
    assert options("", **{name: ""}) == Options()


def test_a_comma_inside_a_marker_is_no_mistake(options):
    requirement = "numpy; platform_machine in 'x86_64, aarch64'"
    assert options(f'test-requires = ["{requirement}"]', command="test").test_requires == (requirement,)


def test_a_command_takes_only_the_settings_that_it_knows(options):
    body = 'strip = true\nload = true\nexclude = "a"\nbackend = "mesonpy"\nhook = "on-request"'
    assert options(body, command="check") == Options(load=True, exclude=["a"])


def test_a_repair_follows_a_config_in_an_oddly_named_folder(lab):
    inner = lab.library("ci [1]/lib/libouter.so.1", "int outer(void) { return 42; }")
    lab.library("ci [1]/plugins/libplug.so")
    wheel, config = lab.wheel(lab.extension("outer()", inner)), lab.build / "ci [1]/fix.toml"
    body = f'plat = "{TAG}"\nonly_plat = true\nlib-dir = "lib"\ninclude = "plugins/*.so"\nwheel-dir = "out"\n'
    config.write_text(HEADING + body)
    assert lab.run("repair", wheel, "--json", "--config", config).returncode == 0, lab.said
    lab.assert_found("target-origin", naming=[TAG, config])
    (repaired,) = config.parent.glob("out/*")
    assert platforms(repaired) == [TAG] and vendored(repaired) == ["libouter.so.1", "libplug.so"]


def test_output_settings_apply_and_a_mistake_exits_2(lab):
    wheel, file = lab.wheel(lab.extension("1")), lab.folder / "pyproject.toml"
    file.write_text(HEADING + "quiet = true")
    lab.repair(wheel)
    assert lab.said == ""
    file.write_text(HEADING + "json = true")
    assert json.loads(lab.run("show", wheel).stdout)["wheels"][0]["status"] == "repairable"
    file.write_text(HEADING + '"exclued\\u001b[2J" = []')
    done = lab.run("repair", wheel)
    assert (done.returncode, done.stdout) == (2, "")
    assert "the nearest is exclude" in done.stderr and "\x1b" not in done.stderr


@pytest.mark.parametrize("page", ["options.md", "findings.md"])
def test_the_generated_pages_are_current(tmp_path, page):
    command = [sys.executable, PROJECT / "scripts/reference.py", "--check"]
    sh(*command)
    stale = shutil.copytree(PROJECT / "docs/reference", tmp_path / "reference")
    (stale / page).write_text((stale / page).read_text().replace("`", "*"))
    assert f"{page} is stale" in subprocess.run([*command, stale], capture_output=True, text=True).stderr
