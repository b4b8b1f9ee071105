"""A workbench for tests: compile real binaries, pack them, run wheelfix, install the result and load it."""

import base64
import csv
import dataclasses
import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import zipfile
from pathlib import Path

import installer
import pytest
from installer.destinations import SchemeDictionaryDestination
from installer.sources import WheelFile

from support import fork_server

PROJECT = Path(__file__).parents[2]
WHEELFIX = [sys.executable, "-m", "wheelfix"]
PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}"
CP = f"cp{sys.version_info.major}{sys.version_info.minor}"
#: The Python and ABI tags of this interpreter, which may be free-threaded.
PYTHON_TAGS = f"{CP}-{CP}{sys.abiflags}"
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
MODULE = f"pkg/native{SUFFIX}"
INFO = "pkg-1.0.dist-info"
ASK = "from pkg import native; print(native.value())"

_EXTENSION = """
#include <Python.h>
{prelude}
static PyObject *value(PyObject *module, PyObject *unused) {{ return PyLong_FromLong((long)({expression})); }}
static PyMethodDef functions[] = {{{{"value", value, METH_NOARGS, NULL}}, {{NULL, NULL, 0, NULL}}}};
static PyModuleDef definition = {{PyModuleDef_HEAD_INIT, "native", NULL, -1, functions}};
PyMODINIT_FUNC PyInit_native(void) {{ return PyModule_Create(&definition); }}
"""


def need(tool):
    """The path of a tool. In CI its absence is a failure; elsewhere the test is skipped."""
    path = shutil.which(tool, path=os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]]))
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{tool} is not installed; scripts/test installs it")
    return path


def sh(*command, env=None, cwd=None, stdin=None):
    """The standard output of a command that must succeed."""
    done = subprocess.run(
        list(map(str, command)), input=stdin, capture_output=True, text=True, env=environment(env), cwd=cwd
    )
    assert done.returncode == 0, f"{command} exited {done.returncode}:\n{done.stdout}{done.stderr}"
    return done.stdout.strip()


def environment(changes=None):
    """This process's environment, without what would steer a repair."""
    steering = ("LD_LIBRARY_PATH", "AUDITWHEEL_", "SOURCE_DATE_EPOCH", "WHEELFIX_HOOK", "NO_COLOR")
    clean = {key: value for key, value in os.environ.items() if not key.startswith(steering)}
    return clean | {key: str(value) for key, value in (changes or {}).items()}


def rpath(*folders):
    return f"-Wl,--disable-new-dtags,-rpath={':'.join(map(str, folders))}"


def runpath(*folders):
    return f"-Wl,--enable-new-dtags,-rpath={':'.join(map(str, folders))}"


def dynamic(path, *tags):
    """The values of these dynamic entries, as binutils reads them."""
    rows = re.findall(r"\((\w+)\)[^[\n]*\[(.*)\]", sh("readelf", "--dynamic", "--wide", path))
    return [value for tag, value in rows if tag in tags]


def contents(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {info.filename: archive.read(info) for info in archive.infolist() if not info.is_dir()}


def platforms(wheel):
    return wheel.stem.rpartition("-")[2].split(".")


def vendored(wheel):
    """The names of the libraries under a .libs folder, without their hashes."""
    names = [Path(name) for name in contents(wheel)]
    return sorted(re.sub(r"-[0-9a-f]{12}", "", name.name) for name in names if name.parent.name.endswith(".libs"))


def write_zip(path, files, method=zipfile.ZIP_DEFLATED):
    """Write exactly these members. A key is a name or a ZipInfo."""
    with zipfile.ZipFile(path, "w") as archive:
        for key, data in files.items():
            info = key
            if isinstance(key, str):
                info = zipfile.ZipInfo(key, (2025, 6, 1, 12, 0, 0))
                info.external_attr = (0o100755 if data.startswith(b"\x7fELF") else 0o100644) << 16
            archive.writestr(info, data, method)
    return path


def findings_in(document):
    """Every finding of a JSON report, whatever the command."""
    entries = [document, *document.get("wheels", []), *document.get("files", [])]
    return [finding for entry in entries for finding in entry.get("findings", [])]


def select(findings, code=None, *, naming=(), hint=(), **fields):
    """The findings that have this code and these fields, as dictionaries. They may be given as records.

    For a value that has no field, such as a folder or a flag, `naming` lists what the message or the details must
    hold, and `hint` what the remedy must.
    """

    def plain(value):
        if isinstance(value, list | tuple):
            return [plain(item) for item in value]
        return str(value) if isinstance(value, Path) else value

    def matches(finding):
        text = "\n".join([finding["message"], *finding["details"]])
        return (
            code in (None, finding["code"])
            and all(plain(finding[name]) == plain(value) for name, value in fields.items())
            and all(str(value) in text for value in naming)
            and all(str(value) in (finding["remedy"] or "") for value in hint)
        )

    return list(filter(matches, (one if isinstance(one, dict) else dataclasses.asdict(one) for one in findings)))


def assert_found(findings, code, **expected):
    """There must be a finding that `select` takes. Return the first."""
    findings = select(findings)
    found = select(findings, code, **expected)
    assert found, f"no {code} with {expected} among {json.dumps(findings, indent=1)}"
    return found[0]


def chain_of(finding):
    """The names in a finding's chain, without the note of where each file was found."""
    return [link.partition(" (")[0] for link in finding["chain"]]


class Lab:
    """build/ stands for the build machine, out/ takes wheelfix's output, and prefix/ is the user's machine."""

    def __init__(self, folder):
        self.folder = folder
        self.build, self.out, self.prefix = folder / "build", folder / "out", folder / "prefix"
        # As on Fedora, the two are different folders.
        self.purelib = self.prefix / "lib" / PYTHON / "site-packages"
        self.platlib = self.prefix / "lib64" / PYTHON / "site-packages"
        #: All that the last run printed.
        self.said = ""
        self._stdout = ""

    def compile(self, name, source, *flags, cc="gcc"):
        path = self.build / name
        path.parent.mkdir(parents=True, exist_ok=True)
        language = "c++" if cc.endswith("++") else "c"
        command = [need(cc), "-fPIC", "-w", "-o", path, "-x", language, "-", "-x", "none", "-Wl,--no-as-needed"]
        sh(*command, *flags, stdin=source)
        return path

    def library(self, name, source="", *flags, cc="gcc"):
        return self.compile(name, source, "-shared", f"-Wl,-soname={Path(name).name}", *flags, cc=cc)

    def extension(self, expression, *flags, prelude="int outer(void);", name="native.so", cc="gcc"):
        """A module whose value() returns the expression."""
        source = _EXTENSION.format(prelude=prelude, expression=expression)
        return self.compile(name, source, "-shared", f"-I{sysconfig.get_path('include')}", *flags, cc=cc)

    def referring_to(self, symbol, *flags):
        """A module that needs this symbol, and nothing else of note."""
        return self.extension(
            "&wanted != 0", *flags, prelude=f'extern char wanted __asm__("{symbol}"); char *p = &wanted;'
        )

    def chain(self):
        """The usual case: native -> libouter.so.1 -> libinner.so.2, through RUNPATH. value() is 42."""
        inner = self.library("lib/libinner.so.2", "int inner(void) { return 41; }")
        source = "int inner(void); int outer(void) { return inner() + 1; }"
        outer = self.library("lib/libouter.so.1", source, inner, runpath(inner.parent))
        return self.extension("outer()", outer, runpath(outer.parent))

    def chain_and_program(self):
        """The files of a package with the usual case, and with a program that needs the same libraries."""
        module, outer = self.chain(), self.build / "lib/libouter.so.1"
        tool = self.compile("tool", "int outer(void); int main(void) { return outer(); }", outer, runpath(outer.parent))
        return {"pkg/__init__.py": "", MODULE: module, "pkg/tool": tool}

    def wheel(self, files, name="pkg", tag=f"{PYTHON_TAGS}-linux_x86_64", pure=False, metadata="", folder="in"):
        """`files` maps member names to paths, bytes or text. A path alone is the package's module."""
        if isinstance(files, Path):
            files = {f"{name}/__init__.py": "", f"{name}/native{SUFFIX}": files}
        info = f"{name}-1.0.dist-info"
        interpreter, abi, platform = tag.split("-")
        tags = "".join(f"Tag: {interpreter}-{abi}-{one}\n" for one in platform.split("."))
        files = {
            **files,
            f"{info}/METADATA": f"Metadata-Version: 2.4\nName: {name}\nVersion: 1.0\n{metadata}",
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: lab\nRoot-Is-Purelib: {str(pure).lower()}\n{tags}",
        }
        data, record = {}, io.StringIO()
        rows = csv.writer(record, lineterminator="\n")
        for member, body in files.items():
            body = body.read_bytes() if isinstance(body, Path) else body.encode() if isinstance(body, str) else body
            digest = base64.urlsafe_b64encode(hashlib.sha256(body).digest()).rstrip(b"=").decode()
            rows.writerow([member, f"sha256={digest}", len(body)])
            data[member] = body
        rows.writerow([f"{info}/RECORD", "", ""])
        (self.folder / folder).mkdir(exist_ok=True)
        path = self.folder / folder / f"{name}-1.0-{tag}.whl"
        return write_zip(path, {**data, f"{info}/RECORD": record.getvalue().encode()})

    def run(self, *arguments, env=None, cwd=None, **popen):
        """Run the command line. Whatever the input, it must not crash."""
        arguments, env, cwd = list(map(str, arguments)), environment(env), cwd or self.folder
        if not popen and fork_server.can_run(env):
            done = fork_server.run([*WHEELFIX[1:], *arguments], env, cwd)
        else:
            popen |= {"capture_output": True, "text": True, "timeout": fork_server.TIMEOUT}
            done = subprocess.run([*WHEELFIX, *arguments], env=env, cwd=cwd, **popen)
        self.said, self._stdout = done.stdout + done.stderr, done.stdout
        assert "Traceback" not in self.said and "wheelfix failed on" not in self.said, self.said
        return done

    def report(self, command, wheel, *arguments, **options):
        """One wheel's entry in the JSON report."""
        (entry,) = json.loads(self.run(command, "--json", wheel, *arguments, **options).stdout)["wheels"]
        return entry

    def codes(self, command, wheel, *arguments, severity=None, **options):
        findings = self.report(command, wheel, *arguments, **options)["findings"]
        return {finding["code"] for finding in findings if severity in (None, finding["severity"])}

    def repair(self, wheel, *arguments, **options):
        shutil.rmtree(self.out, ignore_errors=True)
        assert self.run("repair", wheel, "-w", self.out, *arguments, **options).returncode == 0, self.said
        (repaired,) = self.out.iterdir()
        return repaired

    def keep(self, wheel):
        """Move an output to where the next repair does not remove it."""
        (self.folder / "kept").mkdir(exist_ok=True)
        return wheel.rename(self.folder / "kept" / wheel.name)

    def refuse(self, wheel, *arguments, naming, **options):
        """The repair must exit 1, mention each of `naming`, write nothing and leave the input as it was."""
        before = wheel.read_bytes()
        shutil.rmtree(self.out, ignore_errors=True)
        assert self.run("repair", wheel, "-w", self.out, *arguments, **options).returncode == 1, self.said
        self.assert_said(*naming)
        assert not list(self.out.glob("*"))
        assert wheel.read_bytes() == before

    def refuse_with(self, code, wheel, *arguments, env=None, preexec_fn=None, **expected):
        """As `refuse`, and the cause must be an error with this code and these fields (see `select`)."""
        self.refuse(wheel, "--json", *arguments, naming=[], env=env, preexec_fn=preexec_fn)
        return self.assert_found(code, severity="error", **expected)

    def misuse(self, *arguments, naming, hint=(), **options):
        """The command must exit 2 with a usage error that names each of `naming`: any slip gives that status."""
        assert self.run(*arguments, "--json", **options).returncode == 2, self.said
        return self.assert_found("usage", severity="error", naming=naming, hint=hint)

    @property
    def findings(self):
        """The findings of the last run, which must have had --json."""
        assert self._stdout.startswith("{"), f"the last run printed no JSON report:\n{self.said}"
        return findings_in(json.loads(self._stdout))

    def found(self, code=None, **expected):
        """The last run's findings that have this code and these fields (see `select`)."""
        return select(self.findings, code, **expected)

    def assert_found(self, code, **expected):
        return assert_found(self.findings, code, **expected)

    def assert_said(self, *phrases):
        """For tests of the text itself. Others use `assert_found`, since wording may change and codes may not."""
        assert [str(phrase) for phrase in phrases if str(phrase) not in self.said] == [], self.said

    def install(self, *wheels):
        """Install afresh, after checking RECORD."""
        shutil.rmtree(self.prefix, ignore_errors=True)
        folders = {"purelib": self.purelib, "platlib": self.platlib, "data": self.prefix}
        folders |= {"scripts": self.prefix / "bin", "headers": self.prefix / "include"}
        target = SchemeDictionaryDestination({k: str(v) for k, v in folders.items()}, sys.executable, "posix")
        for wheel in wheels:
            with WheelFile.open(wheel) as source:
                source.validate_record()
                installer.install(source, target, {})

    def deploy(self, *wheels):
        """Install on a machine that has nothing of the build."""
        shutil.rmtree(self.build, ignore_errors=True)
        self.install(*wheels)

    def python(self, code=ASK, env=None):
        path = {"PYTHONPATH": f"{self.purelib}:{self.platlib}"}
        return sh(sys.executable, "-S", "-B", "-c", code, env=path | (env or {}), cwd=self.folder)

    def answer(self, *wheels, code=ASK):
        self.deploy(*wheels)
        return self.python(code)

    def run_in(self, root, *command):
        """Run a command in a bare root, with the installed platlib at /mnt."""
        mounts = ["--ro-bind", root, "/", "--ro-bind", self.platlib, "/mnt", "--dev", "/dev", "--proc", "/proc"]
        return sh(need("bwrap"), *mounts, "--tmpfs", "/tmp", "--clearenv", "--setenv", "PYTHONPATH", "/mnt", *command)

    def answer_in(self, root, code=ASK):
        return self.run_in(root, "/python/bin/python", "-B", "-c", code)
