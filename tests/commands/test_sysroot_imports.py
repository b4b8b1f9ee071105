"""In a test, the wheel's code sees what it would for a user, and the tests see their own helpers."""

import os
import sys
from pathlib import Path

import pytest

from wheelfix._roots.virtualenv import VirtualEnvironment
from wheelfix._wheel.places import Place

from support.lab import CP, INFO, MODULE, PYTHON, need, sh

OLD = f"{CP}-{CP}-manylinux_2_17_x86_64"
SOURCE = "raise RuntimeError('the source')"


def write(folder, files):
    for name, body in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(body.read_bytes() if isinstance(body, Path) else body.encode())


@pytest.fixture
def run(lab):
    """Run this Python in a project, with the hook that a root's Python gets. That is quicker than entering a root."""

    def run(installed, project, *arguments):
        environment = VirtualEnvironment(lab.folder / "venv", str(lab.folder / "venv"), PYTHON)
        environment.create(sys._base_executable)
        # This name sorts before the hook's, so pytest counts as installed.
        write(environment.site_packages, installed | {"0-tools.pth": str(Path(pytest.__file__).parents[1])})
        write(lab.folder / "project", project | {"pytest.ini": ""})
        names = {name.partition("/")[0].removesuffix(".py") for name in installed}
        environment.prefer_installed(names, [Place("platlib", name) for name in installed], str(lab.folder / "project"))
        env = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": 1}
        return sh(environment.python, *arguments, cwd=lab.folder / "project", env=env)

    return run


@pytest.mark.parametrize("first", ["", "import forgotten", "import shutil, os; os.chdir(shutil.copytree('.', '../c'))"])
@pytest.mark.parametrize(
    "statement",
    ["import forgotten", "from forgotten import N", "importlib.import_module('forgotten')", "__import__(NAME)"],
)
def test_the_project_does_not_supply_what_the_wheel_forgot(run, first, statement):
    installed = {"pkg.py": f"import importlib\nNAME = 'forgotten'\ndef f(): {statement}"}
    code = f"{first}\nimport pkg\ntry: pkg.f()\nexcept ImportError as e: print(e)\nimport forgotten; print(forgotten.N)"
    assert run(installed, {"forgotten.py": "N = 42"}, "-c", code) == "No module named 'forgotten'\n42"


@pytest.mark.parametrize("call", ["importlib.resources.files('data')", "pkgutil.get_data('data', '__init__.py')"])
def test_nor_a_package_of_data(run, call):
    installed = {"pkg.py": f"import importlib.resources, pkgutil\ndef f(): return {call}"}
    code = "import pkg\ntry: print(pkg.f())\nexcept ImportError: print(None)"
    assert run(installed, {"data/__init__.py": ""}, "-c", code) == "None"


def test_nor_what_an_extension_imports(lab, run):
    module = lab.extension('PyImport_ImportModule("forgotten") ? 1 : (PyErr_Clear(), 0)')
    code = "import forgotten, pkg.native; print(pkg.native.value())"
    assert run({"pkg/__init__.py": "", MODULE: module}, {"forgotten.py": ""}, "-c", code) == "0"


def test_the_wheel_may_import_a_helper_that_the_test_names(run):
    loads = (
        "import importlib, pickle, __main__\ndef f(n): return pickle.loads(pickle.dumps(importlib.import_module(n).A))"
    )
    code = "import pkg, pkg.tests.test_a; print(pkg.f('helpers').__name__)"
    installed = {"pkg/__init__.py": loads, "pkg/tests/test_a.py": "import helpers"}
    assert run(installed, {"helpers.py": "class A: pass", "main.py": code}, "main.py") == "A"


def test_a_helper_does_not_hide_the_standard_library_from_the_wheel(run):
    code = "import colorsys, pkg; print(colorsys.N, pkg.colorsys.ONE_THIRD > 0, __import__('colorsys').N)"
    assert run({"pkg.py": "import colorsys"}, {"colorsys.py": "N = 42"}, "-c", code) == "42 True 42"


def test_the_wheel_does_not_hide_the_standard_library(run):
    assert run({"colorsys.py": SOURCE}, {"colorsys.py": SOURCE}, "-c", "import colorsys; print(colorsys.ONE_THIRD > 0)")


@pytest.mark.parametrize("line", ["lib", "import sys; sys.path.append(sitedir + '/lib')"])
def test_a_package_that_a_pth_file_places_is_the_wheels(run, line):
    line = line.replace("sitedir", "sys._getframe(1).f_locals['sitedir']")
    installed = {"pkg.pth": line, "lib/pkg/__init__.py": "N = 42"}
    assert run(installed, {"pkg/__init__.py": SOURCE}, "-c", "import pkg; print(pkg.N)") == "42"


@pytest.mark.parametrize(
    "init", [{}, {"ns/__init__.py": "__path__ = __import__('pkgutil').extend_path(__path__, 'ns')"}]
)
def test_a_namespace_does_not_reach_into_the_source(run, init):
    code = "import importlib.util as util, ns.inner.a; print(util.find_spec('ns.b'), util.find_spec('ns.inner.b'))"
    project = {"ns/inner/a.py": SOURCE, "ns/inner/b.py": "", "ns/b.py": ""}
    assert run({"ns/inner/a.py": ""} | init, project | init, "-c", code) == "None None"


@pytest.mark.parametrize(("mode", "layout"), [("importlib", ""), ("importlib", "src/"), ("prepend", "")])
def test_tests_inside_the_source_package_test_the_wheel(run, mode, layout):
    test = "import pkg.a\nfrom . import helpers\ndef test_it(): assert pkg.a.N == helpers.N"
    files = {"__init__.py": SOURCE, "a.py": SOURCE, "tests/__init__.py": "", "tests/helpers.py": "N = 42"}
    project = {f"{layout}pkg/{name}": text for name, text in (files | {"tests/test_a.py": test}).items()}
    arguments = ["-m", "pytest", f"--import-mode={mode}", f"{layout}pkg/tests"]
    assert "1 passed" in run({"pkg/__init__.py": "", "pkg/a.py": "N = 42"}, project, *arguments)


def test_a_forgotten_module_is_missed_though_it_is_named_like_a_test(run):
    code = "import importlib.util; print(importlib.util.find_spec('pkg.test'))"
    assert run({"pkg/__init__.py": ""}, {"pkg/__init__.py": "", "pkg/test.py": ""}, "-c", code) == "None"


def test_a_deprecated_module_still_blames_its_importer(run):
    code = "import warnings\nwith warnings.catch_warnings(record=True) as w: import pkg\nprint(w[0].filename)"
    assert run({"pkg.py": "import warnings; warnings.warn('old', stacklevel=2)"}, {}, "-c", code) == "<string>"


def test_a_forgotten_module_fails_in_the_root(lab):
    need("bwrap")
    write(lab.folder, {"pkg.py": "", "forgotten.py": ""})
    wheel = lab.wheel({"pkg.py": "import forgotten"}, tag=OLD)
    lab.report("test", wheel, "--test-command", "python -c 'import forgotten, pkg'")
    lab.assert_found("test-failed", naming=["No module named 'forgotten'"])


def test_a_fallback_hides_no_extension_unless_that_is_skipped(lab):
    need("bwrap")
    fallback = "import sys\ntry: from . import native\nexcept ImportError: sys.modules['pkg.native'] = sys"
    wheel = lab.wheel({"pkg/__init__.py": fallback, MODULE: lab.extension("arc4random()")}, tag=OLD)
    command = ["--test-command", "python -c 'import pkg.native'"]
    assert lab.codes("test", wheel, *command) == {"import-failed", "missing-version"}
    lab.assert_found("import-failed", file=MODULE, hint=["--skip-import pkg.native"])
    assert (
        lab.report("test", wheel, *command, "--skip-import", "*.native", "--skip-import", "typo")["status"] == "passed"
    )
    lab.assert_found("import-skipped", naming=["pkg.native"])
    lab.assert_found("unmatched-pattern", naming=["typo"])
    assert lab.codes("test", wheel, "--skip-import", "pkg") == {"test-impossible"}


@pytest.mark.parametrize(
    "command", ["false\ntrue", "false; true", "false | cat", "false && true\ntrue", "set +e\nfalse"]
)
def test_every_part_of_the_command_must_succeed(lab, command):
    need("bwrap")
    assert lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD), "--test-command", command)["exit_status"] == 1


def test_a_command_of_many_lines_is_still_one_script(lab):
    need("bwrap")
    command = "# a 'comment\nN=4\nf() {\necho $N\\\n$1\n}\ncat <<END\n$#\nEND\nif false; then\n:\nfi\ntrue &&\nf 2\n"
    command += "set +e\n(exit 7)\necho $?"
    report = lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD), "--test-command", command)
    assert (report["status"], report["log"]) == ("passed", "0\n42\n7\n")


def test_a_fallback_in_sys_modules_hides_no_failing_init_function(lab):
    need("bwrap")
    source = (
        'void *PyImport_ImportModule(char *); void *PyInit_native(void) { return PyImport_ImportModule("absent"); }'
    )
    fallback = "import sys\ntry: from . import native\nexcept ImportError: sys.modules['pkg.native'] = sys"
    lab.report("test", lab.wheel({"pkg/__init__.py": fallback, MODULE: lab.library("native.so", source)}, tag=OLD))
    lab.assert_found("import-failed", file=MODULE, naming=["absent"])


def test_an_extension_without_its_init_function_fails_and_a_plain_library_does_not(lab):
    need("bwrap")
    files = {"pkg/__init__.py": "", MODULE: lab.extension("1", "-DPyInit_native=PyInit_other")}
    wheel = lab.wheel(files | {"pkg/plain.abi3.so": lab.library("plain.so")}, tag=OLD)
    assert [finding["file"] for finding in lab.report("test", wheel)["findings"]] == [MODULE]


def test_what_the_wheel_promises_is_no_helper(lab):
    need("bwrap")
    names = ["pkg", "listed", "plugin", "helper"]
    write(lab.folder, {"pkg/__init__.py": "", "src/listed.py": "", "plugin.py": "", "helper.py": ""})
    files = {"other.py": "", f"{INFO}/top_level.txt": "listed\n", f"{INFO}/entry_points.txt": "[group]\na = plugin:f"}
    command = f'PYTHONPATH=src python -c "from importlib.util import *; print([n for n in {names} if find_spec(n)])"'
    assert lab.report("test", lab.wheel(files, tag=OLD), "--test-command", command)["log"] == "['helper']\n"


def test_the_tests_requirements_do_not_supply_an_undeclared_dependency(lab):
    need("bwrap")
    dep = lab.wheel({"dep.py": ""}, "dep", "py3-none-any")
    options = ["--test-requires", dep, "--test-command", "python -c 'import dep, pkg'"]
    report = lab.report("test", lab.wheel({"pkg.py": "import dep"}, tag=OLD), *options)
    assert (report["status"], report["exit_status"]) == ("failed", 0)
    lab.assert_found("import-failed", naming=["No module named 'dep'"], hint=["dependencies"])
    runner = lab.wheel({"runner.py": ""}, "runner", "py3-none-any")
    declared = lab.wheel({"pkg.py": "import dep"}, tag=OLD, metadata="Requires-Dist: dep\n")
    assert lab.report("test", declared, *options, "--test-requires", runner)["status"] == "passed"


def test_pytest_may_find_in_the_project_the_tests_that_the_wheel_ships_and_measure_coverage(lab, cached):
    need("bwrap")
    tests = {"pkg/tests/__init__.py": "", "pkg/tests/conftest.py": "", "pkg/tests/test_a.py": "def test_it(): pass"}
    write(lab.folder, tests | {"pkg/__init__.py": SOURCE})
    wheel = lab.wheel(tests | {"pkg/__init__.py": ""}, tag=OLD)
    download = [sys.executable, "-m", "pip", "download", "--only-binary=:all:", "--platform=manylinux2014_x86_64"]
    index = cached(f"pytest-cov-{CP}", lambda folder: sh(*download, "-d", folder, "pytest-cov"))
    env = {"PIP_CONFIG_FILE": os.devnull, "PIP_NO_INDEX": 1, "PIP_FIND_LINKS": index}
    report = lab.report(
        "test", wheel, "--test-requires", "pytest-cov", "--test-command", "pytest --cov pkg pkg", env=env
    )
    assert "1 passed" in report["log"] and "TOTAL" in report["log"]
