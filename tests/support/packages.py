"""Read a repaired wheel's SBOM and licence texts, write file trees, and install Debian packages in a sysroot."""

import json
from pathlib import Path

from support.lab import INFO, contents, need, sh

SBOM = f"{INFO}/sboms/wheelfix.cdx.json"
TERMS = "Copyright (c) 2020 Outer\nPermission is hereby granted, free of charge, to any person\n"


def sbom(wheel):
    return json.loads(contents(wheel)[SBOM])


def components(wheel):
    return {part["name"]: part for part in sbom(wheel)["components"]}


def licences(wheel):
    """The files under licenses/, by their paths there."""
    folder = f"{INFO}/licenses/"
    return {name.removeprefix(folder): data for name, data in contents(wheel).items() if name.startswith(folder)}


def findings(entry, code):
    return [finding for finding in entry["findings"] if finding["code"] == code]


def write(root, files):
    """`files` maps paths under `root` to text, or to a file to copy."""
    for name, body in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(body.read_bytes() if isinstance(body, Path) else body.encode())
    return root


def install_deb(lab, root, name, files, version="1.0-1"):
    """Build a package, and let the real dpkg install it in `root`."""
    control = f"Package: {name}\nVersion: {version}\nArchitecture: amd64\nMulti-Arch: same\n"
    tree = write(lab.folder / "debs" / name, files)
    sums = sh("md5sum", *files, cwd=tree) + "\n"
    write(tree, {"DEBIAN/control": f"{control}Maintainer: tests\nDescription: test\n", "DEBIAN/md5sums": sums})
    (tree / "DEBIAN").chmod(0o755)
    sh(need("dpkg-deb"), "--root-owner-group", "-Znone", "--build", tree, f"{tree}.deb")
    for folder in ("info", "updates"):
        (root / "var/lib/dpkg" / folder).mkdir(parents=True, exist_ok=True)
    options = ["--force-not-root", "--force-bad-path", "--force-architecture", "--force-unsafe-io", "--log=/dev/null"]
    sh(need("dpkg"), f"--root={root}", *options, "--install", f"{tree}.deb")
