"""Time wheelfix against auditwheel on real wheels, in turn and as whole processes, and print the ratios."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import growth
from chart import draw
from inputs import GIANTS, PACKAGES, siblings, wheel_of

BATCH = 10
#: No new round starts after this many seconds on one wheel and command. Long runs vary little.
MAX_SECONDS = 40
#: The wheels that take auditwheel longer than this have a mean of their own: start-up decides the others.
SLOW_SECONDS = 3


class Sample(NamedTuple):
    """The measurements of one run."""

    seconds: float
    #: The peak of the largest process, which may be patchelf.
    mebibytes: float
    #: The output's size, without the licence texts that wheelfix adds.
    size: float


def measure(command: Sequence[object], wheels: Sequence[Path], libraries: Path) -> Sample:
    """Run a command on the wheels in an empty folder, and measure it."""
    env = os.environ | {"LD_LIBRARY_PATH": str(libraries)}
    env.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        with subprocess.Popen([*map(str, command), *wheels], cwd=folder, env=env, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - start
        if status:
            log.seek(0)
            raise SystemExit(f"{command} failed on {wheels[0]}:\n{log.read().decode(errors='replace')[-2000:]}")
        outputs = Path(folder).glob("wheelhouse/*.whl")
        size = sum(path.stat().st_size - licence_bytes(path) + licence_bytes(wheels[0]) for path in outputs)
    return Sample(seconds, usage.ru_maxrss / 1024, size)


def licence_bytes(wheel: Path) -> int:
    """Count the bytes that licence texts take in a wheel."""
    with zipfile.ZipFile(wheel) as archive:
        texts = [info for info in archive.infolist() if ".dist-info/licenses/" in info.filename and not info.is_dir()]
    # Each member also has a local header of 30 bytes and a directory entry of 46, both with its name.
    return sum(info.compress_size + 76 + 2 * len(info.filename) for info in texts)


def race(commands: Sequence[Sequence[object]], wheel: Path, runs: int) -> list[Sample]:
    """Return each command's medians. They take turns, so that a busy moment does not fall on one of them."""
    rounds, deadline = [], time.perf_counter() + MAX_SECONDS
    while len(rounds) < runs and time.perf_counter() < deadline:
        rounds.append([measure(command, [wheel], wheel.parent / "libs") for command in commands])
    return [Sample(*map(statistics.median, zip(*samples, strict=True))) for samples in zip(*rounds, strict=True)]


def run_script(name: str, wheel: Path) -> str:
    """Return what another script of this folder prints about a wheel."""
    env = os.environ | {"LD_LIBRARY_PATH": str(wheel.parent / "libs")}
    command = [sys.executable, Path(__file__).absolute().with_name(name), wheel]
    done = subprocess.run(command, cwd=wheel.parent, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(f"{name} failed on {wheel}:\n{done.stderr[-2000:]}")
    return done.stdout


def race_repair(name: str, wheel: Path, runs: int) -> tuple[Sample, float, str]:
    """Race the repair of one wheel. Return auditwheel's medians, the ratio, and the start of the table's row."""
    excludes = [word for pattern in PACKAGES[name].auditwheel_excludes for word in ("--exclude", pattern)]
    peer, ours = race([["auditwheel", "repair", *excludes], ["wheelfix", "repair"]], wheel, runs)
    ratio, (own, patchelf) = peer.seconds / ours.seconds, run_script("memory.py", wheel).split()
    cells = (
        f"| {PACKAGES[name].title} | {peer.seconds:.2f} s | {ours.seconds:.2f} s | {ratio:.1f}x "
        f"| {peer.mebibytes:.0f} | {own} | {patchelf} | {ours.size / peer.size:.3f} |"
    )
    return peer, ratio, cells


def time_test(wheel: Path, runs: int) -> float:
    """Return the median seconds of `wheelfix test` on a wheel's repaired copy, once its root is in the cache."""
    with tempfile.TemporaryDirectory() as folder:
        measure(["wheelfix", "repair", "--test", "-w", folder], [wheel], wheel.parent / "libs")
        (ours,) = race([["wheelfix", "test"]], *Path(folder).glob("*.whl"), runs)
    return ours.seconds


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/benchmark/run", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(PACKAGES)}; all by default")
    parser.add_argument("-n", "--runs", type=int, default=5, help="most runs of each command (default 5)")
    parser.add_argument("--store", type=Path, default=Path.home() / ".cache/wheelfix/benchmark", help="built inputs")
    parser.add_argument("--chart", type=Path, help="write the chart to this SVG file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - PACKAGES.keys():
        parser.error(f"no such input: {', '.join(sorted(unknown))}")
    wheels = {name: wheel_of(name, arguments.store.absolute()) for name in arguments.names or PACKAGES}
    # Both tools start from compiled bytecode and a warm page cache. Neither keeps a cache of its own.
    race([["auditwheel", "repair"], ["wheelfix", "repair"]], min(wheels.values(), key=os.path.getsize), 1)

    print("| Wheel | `repair`: auditwheel | wheelfix | Ratio | Peak MiB: auditwheel | wheelfix | patchelf ", end="")
    print("| Size | `show`: auditwheel | wheelfix | Ratio |\n|---" + "|--:" * 10 + "|")
    ratios, slow = {}, []
    for name, wheel in wheels.items():
        if name not in GIANTS:
            peer, repair, cells = race_repair(name, wheel, arguments.runs)
            peer_show, our_show = race([["auditwheel", "show"], ["wheelfix", "show"]], wheel, arguments.runs)
            show = peer_show.seconds / our_show.seconds
            print(f"{cells} {peer_show.seconds:.2f} s | {our_show.seconds:.2f} s | {show:.1f}x |", flush=True)
            ratios[PACKAGES[name].title] = repair, show
            slow += [repair] * (peer.seconds > SLOW_SECONDS)
    if ratios:
        repair, show = map(statistics.geometric_mean, zip(*ratios.values(), strict=True))
        print(f"| Geometric mean | | | **{repair:.1f}x** | | | | | | | **{show:.1f}x** |")
    if slow:
        print(f"| Of the {len(slow)} over {SLOW_SECONDS} s | | | {statistics.geometric_mean(slow):.1f}x" + " |" * 8)
    for name in [name for name in GIANTS if name in wheels]:
        print(race_repair(name, wheels[name], arguments.runs)[2] + " |" * 3, flush=True)

    print(f"\n| Wheel | {BATCH} separate runs | One run of {BATCH} | Share |\n|---|--:|--:|--:|")
    for name in [name for name in ("psycopg2", "h5py", "av") if name in wheels]:
        with tempfile.TemporaryDirectory() as folder:
            copies, libraries = siblings(wheels[name], BATCH, Path(folder)), wheels[name].parent / "libs"
            apart = sum(measure(["wheelfix", "repair"], [copy], libraries).seconds for copy in copies)
            together = measure(["wheelfix", "repair"], copies, libraries).seconds
        print(f"| {PACKAGES[name].title} | {apart:.2f} s | {together:.2f} s | {together / apart:.0%} |", flush=True)
    if "pyyaml" in wheels:
        print(
            f"\n`wheelfix test` imports PyYAML on a cached root in {time_test(wheels['pyyaml'], arguments.runs):.2f} s"
        )
    if arguments.chart:
        arguments.chart.write_text(draw(ratios))
    if not arguments.names:
        print(flush=True)
        growth.main()


if __name__ == "__main__":
    main()
