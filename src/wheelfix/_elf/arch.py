"""The architectures that have wheel tags."""

from typing import NamedTuple


class Arch(NamedTuple):
    """An architecture: its ELF header values, loaders and page size."""

    name: str
    machine: int
    bits: int
    big_endian: bool
    triplet: str
    glibc_loader: str
    musl_name: str
    largest_page: int
    #: Whether glibc reads a missing PT_GNU_STACK as a request for an executable stack.
    stack_executable_by_default: bool

    @property
    def qemu(self) -> str:
        """The name of its QEMU user-mode emulator."""
        return "qemu-" + {"i686": "i386", "armv7l": "arm"}.get(self.name, self.name)


# fmt: off
ARCHES = {arch.name: arch for arch in (
    Arch("x86_64", 62, 64, False, "x86_64-linux-gnu", "/lib64/ld-linux-x86-64.so.2", "x86_64", 4096, True),
    Arch("i686", 3, 32, False, "i386-linux-gnu", "/lib/ld-linux.so.2", "i386", 4096, True),
    Arch("aarch64", 183, 64, False, "aarch64-linux-gnu", "/lib/ld-linux-aarch64.so.1", "aarch64", 65536,
         False),
    Arch("armv7l", 40, 32, False, "arm-linux-gnueabihf", "/lib/ld-linux-armhf.so.3", "armhf", 4096, True),
    Arch("ppc64", 21, 64, True, "powerpc64-linux-gnu", "/lib64/ld64.so.1", "powerpc64", 65536, False),
    Arch("ppc64le", 21, 64, False, "powerpc64le-linux-gnu", "/lib64/ld64.so.2", "powerpc64le", 65536, False),
    Arch("s390x", 22, 64, True, "s390x-linux-gnu", "/lib/ld64.so.1", "s390x", 4096, True),
    Arch("riscv64", 243, 64, False, "riscv64-linux-gnu", "/lib/ld-linux-riscv64-lp64d.so.1", "riscv64", 4096,
         False),
    Arch("loongarch64", 258, 64, False, "loongarch64-linux-gnu", "/lib64/ld-linux-loongarch-lp64d.so.1",
         "loongarch64", 65536, False),
)}
# fmt: on

_BY_HEADER = {(arch.machine, arch.bits, arch.big_endian): arch.name for arch in ARCHES.values()}
# Processors that run Linux programs but have no wheel tag. Any other machine (GPU, BPF, DSP) is data.
_OTHER_CPUS = {2: "sparc", 4: "m68k", 8: "mips", 15: "hppa", 20: "ppc", 42: "sh", 43: "sparc64", 50: "ia64"}
_CPU_FAMILIES = {arch.machine: arch.name for arch in ARCHES.values()}
_EF_ARM_ABI_FLOAT_SOFT = 0x200


def arch_name(machine: int, bits: int, big_endian: bool, flags: int) -> str | None:
    """Name the architecture of an ELF header, or return None if it is not a CPU's."""
    name = _BY_HEADER.get((machine, bits, big_endian))
    if name == "armv7l" and flags & _EF_ARM_ABI_FLOAT_SOFT:
        return "soft-float arm"
    if name is None and machine in _CPU_FAMILIES:
        return f"{bits}-bit {'big' if big_endian else 'little'}-endian {_CPU_FAMILIES[machine]}"
    return name or _OTHER_CPUS.get(machine)
