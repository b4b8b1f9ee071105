#!/usr/bin/env python3
"""Fuzz wheelfix's parsers. Needs atheris and gcc.

    scripts/fuzz.py                     every target, 20 minutes in all
    scripts/fuzz.py elf --seconds 60
    scripts/fuzz.py elf --replay FILE   run one saved input

A target may raise its parser's own error, and nothing else. It has 10 seconds and 1 GB for an input.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
import warnings
from pathlib import Path

from fuzzing import archives, binaries, texts

#: Each target, its seeds, and its share of the time.
TARGETS = {
    "zip": (archives.zip_target, archives.zip_seeds, 0.15),
    "wheel": (archives.wheel_target, archives.wheel_seeds, 0.2),
    "archive": (archives.archive_target, archives.archive_seeds, 0.04),
    "elf": (binaries.elf_target, binaries.elf_seeds, 0.35),
    "retable": (binaries.retable_target, binaries.elf_seeds, 0.1),
    "ldcache": (binaries.ldcache_target, binaries.ldcache_seeds, 0.03),
    "names": (texts.names_target, texts.names_seeds, 0.1),
    "copyright": (texts.copyright_target, texts.copyright_seeds, 0.03),
    "python": (texts.python_target, texts.python_seeds, 0.07),
    "secrets": (texts.secrets_target, texts.secrets_seeds, 0.03),
}


def fuzz_here(name: str, flags: list[str]) -> None:
    """Run one target in this process, which libFuzzer ends when it is done."""
    import atheris

    warnings.simplefilter("ignore")
    with atheris.instrument_imports(include=["wheelfix"]):
        target = TARGETS[name][0](Path(tempfile.mkdtemp()))
    atheris.Setup([sys.argv[0], *flags], target)
    atheris.Fuzz()


def fuzz(name: str, seconds: int, folder: Path) -> bool:
    """Fuzz one target in a child process, and return whether it found no failure."""
    corpus, log = folder / name, folder / f"{name}.log"
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as temporary, log.open("w") as output:
        seeds = list(TARGETS[name][1](Path(temporary)))
        if not seeds:
            sys.exit(f"cannot build the seeds for {name}: is gcc installed?")
        for number, seed in enumerate(seeds):
            (corpus / f"seed-{number}").write_bytes(seed)
        flags = [f"-max_total_time={seconds}", "-timeout=10", "-rss_limit_mb=1024", "-print_final_stats=1"]
        command = [sys.executable, __file__, "--here", name, *flags, f"-artifact_prefix={folder}/{name}-", corpus]
        status = subprocess.call(command, stdout=output, stderr=output, env=os.environ | {"TMPDIR": temporary})
    text = log.read_text(errors="replace")
    runs = re.findall(r"(?:number_of_executed_units: |^#)(\d+)", text, re.MULTILINE) or [0]
    outcome = f"FAILED, see {log}" if status else f"no failure in {seconds} s"
    print(f"{name:9} {int(runs[-1]):>12,} executions, {outcome}", flush=True)
    return not status


def main() -> None:
    if sys.argv[1:2] == ["--here"]:
        fuzz_here(sys.argv[2], sys.argv[3:])
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"of {', '.join(TARGETS)}; all by default")
    parser.add_argument("--seconds", type=int, default=1200, help="the time for all targets together")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"), help="keeps the corpus, logs and crashes")
    parser.add_argument("--replay", type=Path, metavar="FILE")
    arguments = parser.parse_args()
    names = arguments.targets or list(TARGETS)
    if unknown := set(names) - set(TARGETS):
        parser.error(f"no such target: {', '.join(sorted(unknown))}")
    if arguments.replay:
        with tempfile.TemporaryDirectory() as temporary:
            for name in names:
                TARGETS[name][0](Path(temporary))(arguments.replay.read_bytes())
        return
    unit = arguments.seconds / sum(TARGETS[name][2] for name in names)
    passed = [fuzz(name, max(1, round(unit * TARGETS[name][2])), arguments.folder) for name in names]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
