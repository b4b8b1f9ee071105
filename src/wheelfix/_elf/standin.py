"""Build a stand-in for a library without a compiler: it defines symbols and versions, so that its dependents load.

Its variables are zero. Each function creates a folder, as evidence that it was called, and aborts the process.
"""

import struct
from collections.abc import Collection, Mapping
from typing import NamedTuple

from wheelfix._elf import image as elf
from wheelfix._elf.arch import Arch
from wheelfix._elf.image import aligned
from wheelfix._elf.inplace import version_hash
from wheelfix._elf.stub import DT_SYMENT, file_header, program_header
from wheelfix._elf.symbols import STB_GLOBAL

STT_OBJECT, STT_FUNC, STT_TLS = 1, 2, 6
_DT_VERDEFNUM = 0x6FFFFFFD
#: An import does not tell a variable's size. The pages cost nothing until they are written.
_VARIABLE_BYTES, _THREAD_LOCAL_BYTES = 1 << 16, 1 << 10
_SEGMENTS, _DYNAMIC_ENTRIES = 5, 10

#: Machine code for: mkdir(the string that follows the code, 0700); tkill(gettid(), SIGABRT); exit_group(134).
#: Each line is one system call. On other architectures a function cannot be executed, so a call crashes.
_FUNCTION = {
    "x86_64": bytes.fromhex(
        "488d3d2d000000 bec0010000 b853000000 0f05"  # lea rdi, [rip+45]; mov esi, 0700; mov eax, 83; syscall
        "b8ba000000 0f05"  # mov eax, 186; syscall
        "89c7 be06000000 b8c8000000 0f05"  # mov edi, eax; mov esi, 6; mov eax, 200; syscall
        "bf86000000 b8e7000000 0f05"  # mov edi, 134; mov eax, 231; syscall
    ),
    "aarch64": struct.pack(
        "<12I",
        *(0x10000181, 0xD2803802, 0xD2800448, 0xD4000001),  # adr x1, .+48; mov x2, 0700; mov x8, 34; svc 0
        *(0xD2801648, 0xD4000001),  # mov x8, 178; svc 0
        *(0xD28000C1, 0xD2801048, 0xD4000001),  # mov x1, 6; mov x8, 130; svc 0
        *(0xD28010C0, 0xD2800BC8, 0xD4000001),  # mov x0, 134; mov x8, 94; svc 0
    ),
    "ppc64le": struct.pack(
        "<14I",
        *(0x48000005, 0x7C6802A6, 0x38630034),  # bl .+4; mflr r3; addi r3, r3, 52
        *(0x388001C0, 0x38000027, 0x44000002),  # li r4, 0700; li r0, 39; sc
        *(0x380000CF, 0x44000002),  # li r0, 207; sc
        *(0x38800006, 0x380000D0, 0x44000002),  # li r4, 6; li r0, 208; sc
        *(0x38600086, 0x380000EA, 0x44000002),  # li r3, 134; li r0, 234; sc
    ),
}


class Definition(NamedTuple):
    name: str
    version: str | None
    #: STT_OBJECT, STT_TLS, or anything else for a function.
    type: int


def stand_in_library(arch: Arch, soname: str, versions: Collection[str], symbols: Mapping[Definition, str]) -> bytes:
    """Return a library that defines these versions, and these symbols, each with the folder that a call creates."""
    order, word = ">" if arch.big_endian else "<", "Q" if arch.bits == 64 else "I"
    header_size, segment_size, symbol_size = (64, 56, 24) if arch.bits == 64 else (52, 32, 16)
    # The first version definition names the file, and stands for no version.
    defined = [soname, *versions]
    strings, offsets = bytearray(1), {}
    for text in (*defined, *(symbol.name for symbol in symbols)):
        offsets[text] = len(strings)
        strings += text.encode("utf-8", "surrogateescape") + b"\0"
    numbers = [0, *(defined.index(symbol.version, 1) + 1 if symbol.version else 1 for symbol in symbols)]
    tables = {
        elf.DT_HASH: _hash_table([symbol.name for symbol in symbols], order, arch),
        elf.DT_STRTAB: bytes(strings),
        elf.DT_VERSYM: struct.pack(f"{order}{len(numbers)}H", *numbers),
        elf.DT_VERDEF: b"".join(
            struct.pack(f"{order}4H3I", 1, n == 1, n, 1, version_hash(name), 20, 28 * (n < len(defined)))
            + struct.pack(f"{order}2I", offsets[name], 0)
            for n, name in enumerate(defined, 1)
        ),
    }
    dynamic_at, dynamic_size = header_size + _SEGMENTS * segment_size, _DYNAMIC_ENTRIES * arch.bits // 4
    body, entries = bytearray(), []
    for tag, table in (*tables.items(), (elf.DT_SYMTAB, b"")):
        body += bytes(-(dynamic_at + len(body)) % 8)
        entries.append((tag, dynamic_at + dynamic_size + len(body)))
        body += table
    entries += [(elf.DT_SONAME, offsets[soname]), (elf.DT_STRSZ, len(strings)), (DT_SYMENT, symbol_size)]
    entries += [(_DT_VERDEFNUM, len(defined)), (elf.DT_NULL, 0)]

    tables_end = dynamic_at + dynamic_size + len(body) + symbol_size * (len(symbols) + 1)
    variables_at = aligned(tables_end, arch.largest_page)
    code_at = variables_at + _VARIABLE_BYTES * sum(symbol.type == STT_OBJECT for symbol in symbols)
    code, next_variable, thread_local_size = bytearray(16), variables_at, 16
    body += bytes(symbol_size)
    for symbol, folder in symbols.items():
        if symbol.type == STT_OBJECT:
            kind, value, next_variable = STT_OBJECT, next_variable, next_variable + _VARIABLE_BYTES
        elif symbol.type == STT_TLS:
            kind, value, thread_local_size = STT_TLS, thread_local_size, thread_local_size + _THREAD_LOCAL_BYTES
        else:
            kind, value = STT_FUNC, code_at + len(code)
            code += _FUNCTION.get(arch.name, b"") + folder.encode()
            code += bytes(16 - len(code) % 16)
        # Any section number but 0 means that it is defined. The size is 0, so a copy relocation copies nothing.
        name, rest = offsets[symbol.name], (STB_GLOBAL << 4 | kind, 0, 1)
        if arch.bits == 64:
            body += struct.pack(f"{order}IBBHQQ", name, *rest, value, 0)
        else:
            body += struct.pack(f"{order}3IBBH", name, value, 0, *rest)

    data_flags, code_flags = elf.PF_R | elf.PF_W, elf.PF_R | elf.PF_X * (arch.name in _FUNCTION)
    segments = [
        elf.Segment(elf.PT_LOAD, data_flags, 0, 0, variables_at, code_at, arch.largest_page),
        elf.Segment(elf.PT_LOAD, code_flags, variables_at, code_at, len(code), len(code), arch.largest_page),
        elf.Segment(elf.PT_DYNAMIC, data_flags, dynamic_at, dynamic_at, dynamic_size, dynamic_size, arch.bits // 8),
        elf.Segment(elf.PT_TLS, elf.PF_R, variables_at, variables_at, 0, thread_local_size, 16),
        elf.Segment(elf.PT_GNU_STACK, data_flags, 0, 0, 0, 0, 16),
    ]
    parts = [
        file_header(arch, len(segments)),
        *(program_header(arch, segment) for segment in segments),
        *(struct.pack(order + word * 2, *entry) for entry in entries),
        bytes(body),
    ]
    return b"".join(parts).ljust(variables_at, b"\0") + code


def _hash_table(names: list[str], order: str, arch: Arch) -> bytes:
    buckets, chains = [0] * (len(names) + 1), [0]
    for number, name in enumerate(names, 1):
        bucket = version_hash(name) % len(buckets)
        chains.append(buckets[bucket])
        buckets[bucket] = number
    words = [len(buckets), len(chains), *buckets, *chains]
    # s390x alone has hash words of 64 bits.
    return struct.pack(f"{order}{len(words)}{'Q' if arch.name == 's390x' else 'I'}", *words)
