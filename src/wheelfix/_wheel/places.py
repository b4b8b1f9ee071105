"""Install locations of a wheel's members."""

import posixpath
import re
from typing import NamedTuple

SCHEMES = ("purelib", "platlib", "scripts", "data", "headers")
#: A pseudo-scheme for the .dist-info folder, which is installed with the root scheme and is never moved.
METADATA = "metadata"
_TEST_FOLDER = re.compile(r"(?:^|/)_?(?:tests?|testing|test[_-]?(?:data|files)|fixtures?|samples?|examples?|corpus)/")


class Place(NamedTuple):
    """An install location: a scheme, and a path under it."""

    scheme: str
    path: str

    def __str__(self) -> str:
        return self.path if self.in_site_packages else f"{self.scheme}:{self.path}"

    @property
    def in_site_packages(self) -> bool:
        return self.scheme in ("purelib", "platlib")

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def tree(self) -> str:
        """Names a group of schemes between which relative paths are the same under every installer."""
        return "site" if self.in_site_packages else "prefix" if self.scheme in ("scripts", "data") else self.scheme

    @property
    def in_bin(self) -> bool:
        """Whether it is installed in the prefix's bin folder."""
        return self.scheme == "scripts" or (self.scheme == "data" and self.path.startswith("bin/"))

    @property
    def is_test_data(self) -> bool:
        """Whether it is in a folder of tests or samples."""
        return bool(_TEST_FOLDER.search(self.path))

    def in_venv(self, python: str = "python3") -> str:
        """Return the absolute path that the file would have in a virtual environment at /."""
        if self.in_site_packages:
            return f"/lib/{python}/site-packages/{self.path}"
        folder = {"scripts": "/bin", "data": "", "headers": f"/include/site/{python}/dist"}
        return f"{folder.get(self.scheme, '/' + self.scheme)}/{self.path}"

    def folders_in_any_layout(self, python: str) -> list[str]:
        """List the folders that this purelib or platlib file may be installed in, for a prefix at /.

        The layouts are, in order: a virtual environment, --user or --prefix; the same with platlib in lib64; Debian's
        system Python; and --target.
        """
        sites = (f"/lib/{python}/site-packages", f"/lib64/{python}/site-packages", f"/lib/{python}/dist-packages", "")
        return [f"{site}/{self.path}".rpartition("/")[0] for site in sites]
