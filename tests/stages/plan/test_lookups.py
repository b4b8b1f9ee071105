"""Python code that opens a vendored library by its old name gets the copy that the extension uses."""

import json
import sys

import pytest

from support.lab import CP, MODULE, Lab, contents, runpath, sh

#: The extension's value() is 1 more than the calls before it, so it tells whether the state is shared.
COUNTER = "static int calls; int count(void) { return ++calls; }"
#: Each is a module that sets `lib`. {build} stands for the library's folder on the build machine.
OPENERS = {
    "cdll": "import ctypes\nlib = ctypes.CDLL('libjit.so.11')",
    "keyword": "import ctypes\nlib = ctypes.CDLL(mode=0, name='libjit.so.11')",
    "load_library": "from ctypes import *\nlib = cdll.LoadLibrary('libjit.so')",
    "indexed": "import ctypes\nlib = ctypes.cdll['libjit.so.11']",
    "indexed_by_format": "import ctypes\nlib = ctypes.cdll[f'libjit.so.{11}']",
    "renamed": "from ctypes import CDLL as Open\nload = Open if Open else None\nlib = load('libjit.so.11')",
    "path": "import ctypes\nlib = ctypes.CDLL('{build}/libjit.so.11')",
    "found": "import ctypes.util\nlib = ctypes.CDLL(ctypes.util.find_library('jit'))",
    "found_by_alias": "from ctypes import util as u, CDLL\nlib = [CDLL(u.find_library(n)) for n in ['jit']][0]",
    "formatted": "import ctypes\nversion = 11\nlib = ctypes.CDLL(f'libjit.so.{version}')",
    "constant": "import ctypes\nfrom .names import FILE\nlib = ctypes.CDLL(FILE)",
    "setting": "import ctypes.util\nfrom . import names\nlib = ctypes.CDLL(ctypes.util.find_library(names.STEMS[0]))",
    "helper": "from .loader import load\nlib = load('jit')",
    "raw": "import ctypes\nc = ctypes.CDLL(None)\nc.dlopen.restype = ctypes.c_void_p\n"
    "lib = ctypes.CDLL(None, handle=c.dlopen(b'libjit.so.11', 2))",
    "header": '"""Doc."""; from __future__ import annotations; import ctypes; lib = ctypes.CDLL("libjit.so.11")\n'
    'assert __doc__ == "Doc."',
    "decorated": "@(lambda f: f())\ndef lib():\n    import ctypes\n    return ctypes.CDLL('libjit.so.11')",
    "latin": "# coding: latin-1\r\nimport ctypes\r\né, lib = 'é\\d', ctypes.CDLL('libjit.so.11')\r\n"
    "assert é[0] == '\\xe9'",
    "subclass": "import ctypes\nctypes.CDLL = type('Frozen', (ctypes.CDLL,), {})\nlib = ctypes.CDLL('libjit.so.11')",
    "annotated": "import ctypes\nOpen: type = ctypes.CDLL\nlib = Open('libjit.so.11')",
    "derived": "import ctypes\nclass Jit(ctypes.CDLL): pass\nlib = Jit('libjit.so.11')\nassert isinstance(lib, Jit)",
    "constructed": "import ctypes\nclass Jit(ctypes.CDLL):\n"
    "    def __init__(self, stem): super().__init__(f'lib{stem}.so.11')\nlib = Jit('jit')",
    "by_base": "from ctypes import CDLL\nclass Jit(CDLL):\n"
    "    def __init__(self): CDLL.__init__(self, 'libjit.so.11')\nlib = Jit()",
    "forwarding": "from ctypes import CDLL as Base\nclass One(Base):\n"
    "    def __init__(self, *a, **k): super().__init__(*a, **k)\nclass Two(One): pass\nlib = Two('libjit.so.11')",
    "mixed_in": "import ctypes\nclass ByStem:\n"
    "    def __init__(self, stem): super().__init__({'jit': 'libjit.so.11'}[stem])\n"
    "class Jit(ByStem, ctypes.CDLL): pass\nlib = Jit('jit')",
    "own_loader": "import ctypes\nlib = ctypes.LibraryLoader(ctypes.CDLL).LoadLibrary('libjit.so.11')",
    "partial": "import ctypes, functools\nlib = functools.partial(ctypes.CDLL, use_errno=True)('libjit.so.11')",
    "attribute": "import ctypes\nlib = getattr(ctypes.cdll, 'libjit.so.11')",
    "by_getattr": "import ctypes\nlib = getattr(ctypes, 'CDLL')('libjit.so.11')",
    "chosen_loader": "import ctypes\nloader = None if not ctypes else ctypes.cdll\nlib = loader['libjit.so.11']",
    "mapped": "import ctypes.util\nlib = ctypes.CDLL(next(filter(None, map(ctypes.util.find_library, ['jit']))))",
    "namesake": "from . import loader\nlib = loader.dlopen('jit')",
}
UNTOUCHED = {
    "pkg/names.py": "FILE = 'libjit.so.11'\nSTEMS: list = ['jit']",
    "pkg/other.py": "import ctypes.util\nctypes.CDLL('libm.so.6')\nctypes.util.find_library('m')",
    "pkg/own.py": "def find_library(name): return [name]\nfind_library('jit')",
}
LOADER = """from ctypes import CDLL
from ctypes.util import find_library
def load(name): return CDLL(find_library(name))
def dlopen(name): return CDLL("lib" + name + ".so.11")"""


def wheel_with(lab, files):
    library = lab.library("lib/libjit.so.11", COUNTER)
    (library.parent / "libjit.so").symlink_to(library.name)
    module = lab.extension("count()", library, runpath(library.parent), prelude="int count(void);")
    return lab.wheel({"pkg/__init__.py": "", MODULE: module, **files})


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("lookups"))
    texts = {name: text.replace("{build}", str(lab.build / "lib")) for name, text in OPENERS.items()}
    files = {f"pkg/{name}.py": text.encode("latin-1") for name, text in texts.items()}
    script = "#!python\nimport ctypes\nprint(ctypes.CDLL('libjit.so.11').count())"
    files |= {"pkg/loader.py": LOADER, "pkg-1.0.data/scripts/tool": script, **UNTOUCHED}
    files |= {"pkg-1.0.data/purelib/apart.py": OPENERS["cdll"]}
    files |= {
        "pkg/with_cffi.py": "import cffi\nffi = cffi.FFI()\nffi.cdef('int count(void);')\nlib = ffi.dlopen('jit')"
    }
    wheel = lab.repair(wheel_with(lab, files), "--json")
    lab.assert_found("opened-by-name", severity="note", library="libjit.so.11", naming=["pkg/cdll.py"])
    assert not lab.found(severity="warning", library="libjit.so.11")
    lab.deploy(wheel)
    return lab, lab.keep(wheel)


@pytest.mark.parametrize("module", [*(f"pkg.{name}" for name in OPENERS), "apart"])
def test_each_way_of_opening_gets_the_extensions_copy(repaired, module):
    lab, _ = repaired
    assert lab.python(f"from {module} import lib; from pkg import native; print(lib.count(), native.value())") == "1 2"


def test_cffi_gets_the_extensions_copy(repaired):
    lab, _ = repaired
    code = "from pkg import native, with_cffi; print(native.value(), with_cffi.lib.count())"
    assert sh(sys.executable, "-Bc", code, env={"PYTHONPATH": lab.platlib}) == "1 2"


def test_a_script_gets_the_copy(repaired):
    lab, _ = repaired
    assert sh(lab.prefix / "bin/tool", env={"PYTHONPATH": lab.platlib}) == "1"


def test_other_packages_and_other_names_are_left_alone(repaired):
    lab, wheel = repaired
    theirs = lab.library("theirs/libjit.so.11", "int count(void) { return 70; }")
    user = lab.library("user.so", "int count(void); int ask(void) { return count(); }", theirs, runpath(theirs.parent))
    code = f"import ctypes, pkg.cdll, pkg.loader as l; print(ctypes.CDLL('{user}').ask(), l.load('m')._name)"
    assert lab.python(code) == "70 libm.so.6"
    assert {name: contents(wheel)[name].decode() for name in UNTOUCHED} == UNTOUCHED


def test_a_second_repair_edits_nothing(repaired):
    lab, wheel = repaired
    assert contents(lab.repair(wheel)) == contents(wheel)


def test_a_call_that_cannot_be_found_is_warned_of_and_the_hint_works(lab):
    hidden = "import ctypes\nfrom . import native\ndef load(how=ctypes.CDLL): return how('libjit.so.11')"
    typed = "import ctypes\nNAME = 'libjit.so.11'\ndef f(x: ctypes.CDLL): return isinstance(x, (ctypes.CDLL, str))"
    wheel = wheel_with(lab, {"pkg/hidden.py": hidden, "pkg/typed.py": typed})
    lab.repair(wheel, "--json")
    assert [finding["file"] for finding in lab.found("opened-by-name", severity="warning")] == ["pkg/hidden.py"]
    kept = lab.repair(wheel, "--keep-name", "libjit.so.11", "--fail-on", "warning", "--ignore", "no-licence")
    assert lab.answer(kept, code="from pkg import hidden; print(hidden.load().count())") == "1"


def test_such_a_call_is_warned_of_where_nothing_else_loads_the_library(lab):
    library = lab.library("lib/libjit.so.11", COUNTER)
    wheel = lab.wheel({"pkg/a.py": "import ctypes\ndef load(how=ctypes.CDLL): return how('libjit.so.11')"})
    lab.repair(wheel, "--json", "--include", library.name, "--lib-dir", library.parent)
    lab.assert_found("opened-by-name", severity="warning", file="pkg/a.py")


def test_a_name_in_a_comment_or_a_docstring_costs_nothing(lab):
    text = '''"""As in CDLL("libjit.so.11")."""\n# find_library("jit")\ndef f(n):\n    "jit"\n    ctypes.CDLL(n)'''
    wheel = lab.repair(wheel_with(lab, {"pkg/a.py": text}), "--json")
    assert contents(wheel)["pkg/a.py"].decode() == text and not lab.found("opened-by-name")


def test_a_bare_word_that_cannot_reach_the_call_costs_nothing(lab):
    files = {"pkg/a.py": "import ctypes.util\ndef f(n): ctypes.util.find_library(n)", "pkg/b.py": "print('jit')"}
    files["pkg/c.py"] = "import ctypes\nMODULE = 'jit'\ndef f(path): ctypes.CDLL(path)"
    assert "opened-by-name" not in lab.codes("show", wheel_with(lab, files))


@pytest.mark.parametrize(
    ("tag", "options", "expected"),
    [
        (f"{CP}-{CP}", [], []),
        (f"{CP}-abi3", [], [("warning", "opened-by-name")]),
        ("cp329-cp329", [], [("error", "cannot-patch")]),
        ("cp329-cp329", ["--keep-name", "libjit.so.11"], [("warning", "opened-by-name")]),
    ],
)
def test_a_file_that_cannot_be_parsed_matters_only_where_a_newer_python_may_run_it(lab, tag, options, expected):
    library = lab.library("lib/libjit.so.11", COUNTER)
    files = {"pkg/a.py": "lib = CDLL('libjit.so.11')?", "pkg/b.py": "lib = CDLL(find_library('m'))?"}
    files["pkg/libuser.so"] = lab.library("libuser.so", "", library, runpath(library.parent))
    lab.report("show", lab.wheel(files, tag=f"{tag}-linux_x86_64"), *options)
    assert [(found["severity"], found["code"]) for found in lab.found(file="pkg/a.py")] == expected
    assert not lab.found(file="pkg/b.py")


def test_c_code_that_adds_the_version_at_run_time_gets_the_copy(lab):
    library = lab.library("lib/libjit.so.11", COUNTER)
    prelude = """#include <dlfcn.h>
        int count(void);
        int opened(void) {
            char name[99];
            sprintf(name, "libjit.so.%d", 10 + count());
            void *jit = dlopen(name, RTLD_NOW);
            return jit ? ((int (*)(void))dlsym(jit, "count"))() : -1;
        }"""
    module = lab.extension("opened()", library, runpath(library.parent), prelude=prelude)
    assert lab.answer(lab.repair(lab.wheel(module))) == "2"


def test_an_included_library_is_found_by_its_bare_name(lab):
    library = lab.library("lib/libjit.so.11", COUNTER)
    wheel = lab.wheel({"pkg/__init__.py": OPENERS["found"]}, tag="py3-none-any", pure=True)
    repaired = lab.repair(wheel, "--include", library, "--json")
    assert not any(file["name"].endswith(".py") for file in json.loads(lab.said)["wheels"][0]["added"])
    assert lab.answer(repaired, code="import pkg; print(pkg.lib.count())") == "1"


def test_a_library_that_defers_to_the_users_is_theirs_for_python_too(lab):
    library = lab.library("lib/libasound.so.2", COUNTER)
    module = lab.extension("count()", library, runpath(library.parent), prelude="int count(void);")
    opener = "import ctypes\nlib = ctypes.CDLL('libasound.so.2')"
    lab.deploy(lab.repair(lab.wheel({"pkg/__init__.py": opener, MODULE: module})))
    code = "from pkg import lib, native; print(lib.count(), native.value())"
    assert lab.python(code) == "1 2"
    theirs = lab.library("theirs/libasound.so.2", COUNTER.replace("calls;", "calls = 70;", 1))
    assert lab.python(code, env={"LD_LIBRARY_PATH": theirs.parent}) == "71 72"


def test_an_included_library_is_found_by_a_name_that_no_literal_gives(lab):
    library = lab.library("lib/libjit.so.11", COUNTER)
    files = {"pkg/__init__.py": "from cffi import FFI\ndef load(name): return FFI().dlopen(name)"}
    repaired = lab.repair(lab.wheel(files, tag="py3-none-any", pure=True), "--include", library, "--json")
    assert lab.assert_found("load-from")["remedy"] is None
    lab.deploy(repaired)
    code = "import pkg; print(all(map(pkg.load, ['libjit.so.11', 'jit', 'libm.so.6'])))"
    assert sh(sys.executable, "-Bc", code, env={"PYTHONPATH": lab.platlib}) == "True"
