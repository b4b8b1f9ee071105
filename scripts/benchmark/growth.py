"""Measure wheelfix's CPU time at one size and at ten times that. Exits 1 where it grows over fifteenfold. Needs gcc."""

import os
import resource
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

LIMIT = 15
TAG = "cp{0}{1}-cp{0}{1}-linux_{2}".format(*sys.version_info[:2], os.uname().machine)
SUFFIX = sysconfig.get_config_var("EXT_SUFFIX")
#: Stands for a library's number in its template, and for the number of the library before it.
OWN, PREVIOUS = "AAAAA", "BBBBB"
Case = Callable[[Path, int], list[object]]


def link(path: Path, source: str, libraries: Iterable[Path] = ()) -> Path:
    """Build a shared library that needs these, which lie in its own folder."""
    # The default linker takes minutes over thousands of libraries.
    flags = f"-Wl,--no-as-needed,-soname={path.name},-rpath={path.parent}", "-fuse-ld=gold"
    command = ["gcc", "-shared", "-fPIC", *flags, "-o", path, "-x", "c", "-", "-x", "none", *libraries]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def stamp_out(folder: Path, number: int, source: str) -> list[Path]:
    """Make libraries from one template. They are never loaded, so their stale hash tables do not matter."""
    template = link(folder / f"lib{OWN}.so", source).read_bytes()
    paths = [folder / f"lib{index:05}.so" for index in range(number)]
    for index, path in enumerate(paths):
        own, previous = b"%05d" % index, b"%05d" % ((index - 1) % number)
        path.write_bytes(template.replace(OWN.encode(), own).replace(PREVIOUS.encode(), previous))
    return paths


def module(folder: Path, libraries: Iterable[Path], call: str) -> bytes:
    source = f"int {call}(void); int PyInit_native(void) {{ return {call}(); }}"
    return link(folder / "native.so", source, libraries).read_bytes()


def wheel(folder: Path, modules: Mapping[str, bytes]) -> Path:
    """Write a wheel with a module in each of these packages."""
    tree = folder / "tree"
    files = {f"{package}/native{SUFFIX}": data for package, data in modules.items()}
    files["pkg-1.0.dist-info/METADATA"] = b"Metadata-Version: 2.1\nName: pkg\nVersion: 1.0\n"
    files["pkg-1.0.dist-info/WHEEL"] = f"Wheel-Version: 1.0\nRoot-Is-Purelib: false\nTag: {TAG}\n".encode()
    for name, data in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_bytes(data)
    subprocess.run([sys.executable, "-m", "wheel", "pack", "-d", folder, tree], check=True, capture_output=True)
    return folder / f"pkg-1.0-{TAG}.whl"


def libraries_in_one_folder(folder: Path, scale: int) -> list[object]:
    """200 libraries that no package owns, whose licences are searched for."""
    libraries = stamp_out(folder, 200 * scale, "int f(void) { return 1; }")
    return ["repair", "--dry-run", wheel(folder, {"pkg": module(folder, libraries, "f")})]


def modules_and_libraries(folder: Path, scale: int) -> list[object]:
    """200 modules, each in its own folder, that load the same 40 libraries."""
    hub = link(folder / "libhub.so", "int hub;", stamp_out(folder, 40 * scale, "int f(void) { return 1; }"))
    data = module(folder, [hub], "f")
    return ["show", wheel(folder, {f"pkg/p{index}": data for index in range(200 * scale)})]


def symbols_to_bind(folder: Path, scale: int) -> list[object]:
    """100 modules that load 100 libraries, each of which takes 50 symbols from one that it does not link."""
    source = "".join(
        f"int f{n}_{PREVIOUS}_{n}(void); int f{n}_{OWN}_{n}(void) {{ return f{n}_{PREVIOUS}_{n}(); }}"
        for n in range(50)
    )
    hub = link(folder / "libhub.so", "int hub;", stamp_out(folder, 100 * scale, source))
    data = module(folder, [hub], "f0_00000_0")
    return ["show", wheel(folder, {f"pkg/p{index}": data for index in range(100 * scale)})]


def cpu_seconds(case: Case, scale: int) -> float:
    """Return the least CPU time of three runs."""
    with tempfile.TemporaryDirectory() as folder:
        command, times = ["wheelfix", *map(str, case(Path(folder), scale))], []
        for _ in range(3):
            start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
            times.append(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start)
            if done.returncode:
                sys.exit(f"wheelfix failed in {case.__name__}:\n{done.stdout[-1000:]}{done.stderr[-1000:]}")
    return min(times)


def main() -> None:
    print("| Case | CPU time | With ten times as many | Ratio |\n|---|--:|--:|--:|")
    ratios = []
    for case in (libraries_in_one_folder, modules_and_libraries, symbols_to_bind):
        small, large = cpu_seconds(case, 1), cpu_seconds(case, 10)
        ratios.append(large / small)
        print(f"| {case.__doc__.rstrip('.')} | {small:.2f} s | {large:.2f} s | {ratios[-1]:.1f} |", flush=True)
    sys.exit(max(ratios) > LIMIT)


if __name__ == "__main__":
    main()
