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
