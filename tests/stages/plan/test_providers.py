"""A shared library is found wherever on sys.path its provider is installed."""

import py_compile
import shutil
import subprocess
import sys

import pytest

from support.lab import ASK, CP, MODULE, PROJECT, PYTHON, SUFFIX, Lab, contents, environment, need, runpath, sh

COUNTER = "static int n; int outer(void) { return ++n; }"
SHARE = ("--provided-by", "host:host/lib")
REQUIRES = "Requires-Dist: host\n"
#: The __init__.py of a package for each way in which a file can start.
HEADERS = {
    "empty": b"",
    "comment": b"# coding: latin-1\n# \xe9",
    "docstring": b'"""Doc."""',
    "future": b'#!python\r\n# coding: latin-1\r\n"Doc."\r\nfrom __future__ import annotations\r\nx: no = "\xe9"\r\n',
    "marked": b'\xef\xbb\xbf"Doc."; from . import native',
    "eager": b"from .native import value",
    "taken": b"_wheelfix_load = 'mine'",
}
#: Each way to a module, and the files that it takes. `native` is always the extension.
LAYOUTS = {
    "import native": ["native"],
    "from space.inner import native": ["space/inner/native"],
    "from shared import native": ["shared/native"],
    "from outer.plain import native": ["outer/plain/native"],
    "from wrapper import _native as native": [],
    **{f"from {name} import native": [f"{name}/native"] for name in HEADERS},
}
NAMESPACE = "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"


def host_of(lab, library, name="host", **options):
    files = {f"{name}/__init__.py": "raise SystemExit('imported')", f"{name}/lib/{library.name}": library}
    return lab.wheel(files, name=name, **options)


def elsewhere(lab, wheel):
    """Install a wheel into a folder of its own."""
    lab.install(wheel)
    return shutil.move(lab.platlib, lab.folder / f"site-{wheel.name.partition('-')[0]}")


def on_path(*folders):
    return {"PYTHONPATH": ":".join(map(str, folders))}


def failure(lab, code, *folders):
    env = environment(on_path(*folders))
    done = subprocess.run([sys.executable, "-SBc", code], env=env, cwd=lab.folder, capture_output=True, text=True)
    return done.stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def split(tmp_path_factory):
    """The lab, with the repaired wheel installed; the wheel; its provider; and the provider's site-packages."""
    lab = Lab(tmp_path_factory.mktemp("providers"))
    library = lab.library("libcount.so.1", COUNTER)
    module = lab.extension("outer()", library)
    files = {f"{path}{SUFFIX}": module for paths in LAYOUTS.values() for path in paths}
    files |= {f"{name}/__init__.py": text for name, text in HEADERS.items()}
    files |= {"shared/__init__.py": NAMESPACE, "outer/__init__.py": "", "wrapper.py": "import _native"}
    files[f"_native{SUFFIX}"] = lab.extension("outer()", library, "-DPyInit_native=PyInit__native", name="private.so")
    files["opener/__init__.py"] = "import ctypes\nlib = ctypes.CDLL(__path__[0] + '/lib/libuser.so')"
    files |= {"opener/lib/__init__.py": "", "native.pyi": "def value() -> int: ..."}
    files["opener/lib/libuser.so"] = lab.library("libuser.so", "", library)
    (lab.folder / "old.py").write_text("")
    unchecked = py_compile.PycInvalidationMode.UNCHECKED_HASH
    py_compile.compile(lab.folder / "old.py", lab.folder / "old.pyc", invalidation_mode=unchecked)
    files[f"empty/__pycache__/__init__.{sys.implementation.cache_tag}.pyc"] = lab.folder / "old.pyc"
    wheel, host = lab.keep(lab.repair(lab.wheel(files, metadata=REQUIRES), *SHARE, "--json")), host_of(lab, library)
    assert lab.found(severity="warning") == []
    site = elsewhere(lab, host)
    lab.deploy(wheel)
    return lab, wheel, host, site


@pytest.mark.parametrize("statement", LAYOUTS)
def test_a_module_finds_its_provider_in_another_folder(split, statement):
    lab, _, _, site = split
    code = f"{statement}; print(native.value(), native.__file__.endswith('.so'))"
    assert lab.python(code, on_path(lab.platlib, site)) == "1 True"


def test_a_library_that_ctypes_opens_finds_it_too(split):
    lab, _, _, site = split
    assert lab.python("import opener; print(opener.lib.outer())", on_path(lab.platlib, site)) == "1"


def test_the_files_keep_their_meaning_and_nothing_leaks(split):
    lab, wheel, _, site = split
    code = f"""import ctypes, sys
finders = list(sys.meta_path)
import {", ".join(HEADERS)}
assert docstring.__doc__ == future.__doc__ == marked.__doc__ == "Doc." and future.x == "\\xe9"
assert finders == sys.meta_path and not hasattr(ctypes.CDLL(None), "outer")
print([name for name in vars(empty) if not name.startswith("__")], taken._wheelfix_load)"""
    assert lab.python(code, on_path(lab.platlib, site)) == "[] mine"
    assert contents(wheel)["shared/__init__.py"].decode() == NAMESPACE
    assert contents(wheel)["native/__init__.pyi"] == contents(wheel)["native.pyi"]


def test_nothing_is_loaded_where_the_usual_path_holds(split, lab):
    _, wheel, host, site = split
    lab.install(wheel, host)
    code = """import sys
finders = list(sys.meta_path)
import empty
print("libcount" in open("/proc/self/maps").read(), "ctypes" in sys.modules, finders == sys.meta_path)
import native
print(native.value(), "site-host" in open("/proc/self/maps").read())"""
    assert lab.python(code, on_path(site, lab.platlib)).split() == ["False", "False", "True", "1", "False"]


def test_a_copy_that_is_loaded_already_is_not_joined_by_another(split):
    lab, _, _, site = split
    other = shutil.copy(site / "host/lib/libcount.so.1", lab.folder)
    code = f"import ctypes; ctypes.CDLL('{other}').outer(); import native; print(native.value())"
    code += "; print('site-host' in open('/proc/self/maps').read())"
    assert lab.python(code, on_path(lab.platlib, site)).split() == ["2", "False"]


@pytest.mark.parametrize("statement", ["from empty import native", "import native", "import wrapper"])
def test_a_missing_provider_is_named_when_the_module_is_imported(split, statement):
    lab, _, _, _ = split
    said = failure(lab, statement, lab.platlib)
    assert said.startswith("ImportError: libcount.so.1") and "install host" in said


def test_a_missing_provider_stops_neither_the_package_nor_a_library_from_the_system(split):
    lab, _, _, site = split
    assert lab.python("import empty, importlib.util as u; print(bool(u.find_spec('empty.native')))") == "True"
    assert lab.python("import eager; print(eager.value())", {"LD_LIBRARY_PATH": site / "host/lib"}) == "1"


def test_a_broken_provider_is_named(split, tmp_path):
    lab, _, _, _ = split
    (tmp_path / "host/lib").mkdir(parents=True)
    (tmp_path / "host/lib/libcount.so.1").write_text("")
    assert f"{tmp_path}/host/lib/libcount.so.1 cannot be loaded" in failure(lab, "import eager", lab.platlib, tmp_path)


def test_later_commands_agree(split):
    lab, wheel, _, site = split
    assert lab.repair(wheel, *SHARE).read_bytes() == wheel.read_bytes()
    assert lab.report("check", wheel, "--load")["status"] == "passed"
    for module in ("eager", "native"):
        assert lab.run("doctor", module, env=on_path(lab.platlib, site)).returncode == 0, lab.said
    assert lab.run("doctor", "eager", "--json", env=on_path(lab.platlib)).returncode == 1
    lab.assert_found("missing-library", library="libcount.so.1", hint=["install host"])


def test_installers_layouts(split, lab):
    _, wheel, host, _ = split
    python, code = lab.folder / "env/bin/python", "import eager, native; print(eager.value(), native.value())"
    sh(sys.executable, "-m", "venv", "--without-pip", "--system-site-packages", lab.folder / "env")
    sh(need("uv"), "pip", "install", "--offline", "--no-cache", "--no-deps", "--python", python, wheel)
    user = lab.folder / "user/lib" / PYTHON / "site-packages"
    sh(need("uv"), "pip", "install", "--offline", "--no-cache", "--python", python, "--target", user, host)
    assert sh(python, "-c", code, env={"PYTHONUSERBASE": lab.folder / "user"}) == "1 2"


def test_a_package_that_is_a_link_into_a_store(split, tmp_path):
    """$ORIGIN/.. is the store's folder then, although sys.path has both in one."""
    lab, _, _, site = split
    (tmp_path / "eager").symlink_to(lab.platlib / "eager")
    (tmp_path / "host").symlink_to(site / "host")
    assert lab.python("import eager; print(eager.value())", on_path(tmp_path)) == "1"


@pytest.mark.parametrize("at_repair", ["together", "apart"])
def test_a_providers_own_provider_may_be_in_a_third_folder(lab, at_repair):
    inner = lab.library("libbase.so.1", "int inner(void) { return 41; }")
    source = "int inner(void); int outer(void) { return inner() + 1; }"
    outer = lab.library("libcount.so.1", source, inner, runpath("$ORIGIN/../../base/lib"))
    base, host = host_of(lab, inner, "base"), host_of(lab, outer, metadata="Requires-Dist: base\n")
    sites = [elsewhere(lab, base), elsewhere(lab, host)]
    lab.install(base, host)
    env = on_path(*sites) if at_repair == "apart" else on_path(lab.platlib)
    wheel = lab.repair(lab.wheel(lab.extension("outer()", outer), metadata=REQUIRES), env=env)
    for beside, others in (([], sites), ([host], sites[:1]), ([base], sites[1:])):
        lab.deploy(wheel, *beside)
        assert lab.python(ASK, on_path(lab.platlib, *others)) == "42"


def test_nvidias_libraries_need_each_other_although_none_was_installed(lab):
    inner = lab.library("libnvJitLink.so.12", "int inner(void) { return 41; }")
    source = "int inner(void); int outer(void) { return inner() + 1; }"
    outer = lab.library("libcusparse.so.12", source, inner, runpath("$ORIGIN/../../nvjitlink/lib"))
    site = elsewhere(lab, lab.wheel({f"nvidia/nvjitlink/lib/{inner.name}": inner}, name="jit"))
    host = lab.wheel({f"nvidia/cusparse/lib/{outer.name}": outer}, name="sparse")
    wheel = lab.wheel(lab.extension("outer()", outer), metadata="Requires-Dist: nvidia-cusparse-cu12\n")
    lab.deploy(lab.repair(wheel), host)
    assert lab.python(ASK, on_path(lab.platlib, site)) == "42"


def test_names_stay_text(lab):
    library = lab.library("lib'\"\\{0}%s é.so", COUNTER)
    folder = "host/'\"{up}%s\\"
    site = lab.folder / "site"
    (site / folder).mkdir(parents=True)
    shutil.copy(library, site / folder)
    wheel = lab.wheel(lab.extension("outer()", library), metadata=REQUIRES)
    lab.deploy(lab.repair(wheel, "--provided-by", f"host:{folder}"))
    assert lab.python(ASK, on_path(lab.platlib, site)) == "1"


def test_one_file_gets_both_kinds_of_edit(lab):
    shared, own = lab.library("libcount.so.1", COUNTER), lab.library("lib/libjit.so.1", "int jit(void) { return 7; }")
    module = lab.extension("outer()", shared, own, runpath(own.parent))
    text = "__import__('ctypes').CDLL('libjit.so.1').jit()\nfrom . import native"
    site = elsewhere(lab, host_of(lab, shared))
    lab.deploy(lab.repair(lab.wheel({"pkg/__init__.py": text, MODULE: module}, metadata=REQUIRES), *SHARE))
    assert lab.python(ASK, on_path(lab.platlib, site)) == "1"


def test_a_publishers_wheel_in_a_folder_gets_no_lines(lab):
    module = lab.extension("outer()", lab.library("libc10.so", COUNTER))
    wheel = lab.wheel(module, tag=f"{CP}-{CP}-manylinux_2_34_x86_64", metadata="Requires-Dist: torch\n")
    assert lab.repair(wheel.parent).read_bytes() == wheel.read_bytes()


@pytest.mark.parametrize("case", ["musl", "compiled package", "newer syntax"])
def test_where_lines_cannot_help_the_report_says_so(lab, case):
    cc = "musl-gcc" if case == "musl" else "gcc"
    source = "int puts(char *); void *libc = puts; int PyInit_native, PyInit_pkg;"
    module = lab.library("native.so", source, lab.library("libcount.so.1", cc=cc), cc=cc)
    text = "?" if case == "newer syntax" else ""
    files = {"pkg/__init__.py": text, "pkg/__init__.so" if case == "compiled package" else "pkg/native.so": module}
    wheel = lab.repair(lab.wheel(files, metadata=REQUIRES), *SHARE, "--json")
    assert lab.found(library="libcount.so.1", naming=["same site-packages"])
    assert [data for name, data in contents(wheel).items() if name.endswith(".py")] == [text.encode()]


def test_the_lines_run_on_python_2(lab, cached):
    def create(prefix):
        sh(sys.executable, PROJECT / "scripts/conda_prefix.py", prefix, "python=2.7.*")

    shared, own = lab.library("libcount.so.1", COUNTER), lab.library("lib/libjit.so.1", "int jit(void) { return 7; }")
    text = "import ctypes\nlib, jit = ctypes.CDLL(__path__[0] + '/libuser.so'), ctypes.CDLL(u'libjit.so.1')"
    files = {"pkg/__init__.py": text, "pkg/libuser.so": lab.library("libuser.so", "", shared, own, runpath(own.parent))}
    site = elsewhere(lab, host_of(lab, shared))
    lab.deploy(lab.repair(lab.wheel(files, tag="py2.py3-none-linux_x86_64", metadata=REQUIRES), *SHARE))
    python, code = (
        cached("conda-python-cp27", create) / "bin/python",
        "import pkg; print(pkg.lib.outer() + pkg.jit.jit())",
    )
    assert sh(python, "-Bc", code, env=on_path(lab.platlib, site)) == "8"
