"""Limits on input, far above real use. docs/reference/limits.md lists them."""

MEMBERS = 1_000_000
CENTRAL_DIRECTORY_BYTES = 256 << 20
UNPACKED_BYTES = 64 << 30
#: PATH_MAX: no installer can create a longer name.
NAME_BYTES = 4096
NAME_DEPTH = 100
METADATA_BYTES = 16 << 20
HEADER_LINES = 100_000
#: RECORD may have METADATA_BYTES and this much for each member, up to RECORD_BYTES.
RECORD_BYTES_A_MEMBER = 1 << 10
RECORD_BYTES = 256 << 20
LZMA_DICTIONARY_BYTES = 128 << 20
ELF_TABLE_BYTES = 256 << 20
#: The symbol tables of all a wheel's binaries stay in memory together.
ELF_TABLE_BYTES_A_WHEEL = 1 << 30
ELF_ENTRIES = 65_536
ELF_SEGMENTS = 1024
ELF_SYMBOLS = 4_000_000
ELF_IMPORTS = 250_000
#: One path of --include-data: its files' total size, its files and folders, and its levels of folders.
DATA_BYTES = 1_000_000_000
DATA_ENTRIES = 20_000
DATA_DEPTH = 16

#: PyPI's default limit on a file's size.
PYPI_BYTES = 100 << 20
#: PyPI rejects a wheel that unpacks to more than this many bytes, and also to more than this many times its size.
PYPI_RATIO_BYTES, PYPI_RATIO = 64 << 20, 50


def smallest_for_pypi(unpacked: int) -> int:
    """Return the smallest size at which PyPI accepts a wheel that unpacks to this many bytes."""
    return -(-unpacked // PYPI_RATIO) if unpacked > PYPI_RATIO_BYTES else 0
