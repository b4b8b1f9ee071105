"""In a test, the wheel's code sees what it would for a user, and the tests see their own helpers."""

import sys
from pathlib import Path

import pytest

from wheelfix._roots.virtualenv import VirtualEnvironment
from wheelfix._wheel.places import Place

from support.lab import CP, MODULE, PYTHON, need, sh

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
        write(environment.site_packages, installed | {"tools.pth": str(Path(pytest.__file__).parents[1])})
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


@pytest.mark.parametrize("command", ["false\ntrue", "false; true", "false | cat"])
def test_every_part_of_the_command_must_succeed(lab, command):
    need("bwrap")
    assert lab.report("test", lab.wheel({"pkg.py": ""}, tag=OLD), "--test-command", command)["exit_status"] == 1
