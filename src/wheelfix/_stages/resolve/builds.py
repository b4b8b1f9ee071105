"""Whether two files are one build of a library."""

from contextlib import ExitStack

from wheelfix._elf.image import ElfError, Image
from wheelfix._elf.intact import content_changes
from wheelfix._loader.graph import Binary, Graph
from wheelfix._model.errors import doing
from wheelfix._runtime.scratch import discard, same_bytes
from wheelfix._wheel.contents import content_of
from wheelfix._wheel.wheel import Wheel


class Builds:
    """Compares files of a wheel and of the host.

    Installing a library often strips it or changes its search path, so only its code, data, symbols and links count.
    """

    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel
        self._answers: dict[frozenset[str], bool] = {}

    def same(self, one: Binary, other: Binary) -> bool:
        """Tell whether either file could take the other's place unnoticed."""
        pair = frozenset((one.key, other.key))
        if pair not in self._answers:
            alike = one.elf.links == other.elf.links and one.elf.symbols.same_as(other.elf.symbols)
            self._answers[pair] = len(pair) == 1 or (alike and self._compare(one, other))
        return self._answers[pair]

    def same_closure(self, graph: Graph, one: Binary, other: Binary) -> bool:
        """Tell whether two files, and all that they load, are the same builds."""
        pairs = [(one.key, other.key)]
        for left, right in pairs:
            if left == right:
                continue
            if not self.same(graph.binaries[left], graph.binaries[right]):
                return False
            for ours, theirs in zip(graph.edges.get(left, ()), graph.edges.get(right, ()), strict=False):
                if ours.target and theirs.target:
                    pairs += [(ours.target, theirs.target)] if (ours.target, theirs.target) not in pairs else []
                elif ours.kind is not theirs.kind:
                    return False
        return True

    def _compare(self, one: Binary, other: Binary) -> bool:
        members = self._wheel.members
        if one.place and other.place and content_of(members[one.place]) == content_of(members[other.place]):
            return True
        with ExitStack() as stack, doing("compare", f"{one.path or one.label} and {other.path or other.label}"):
            paths = [self._on_disk(binary, stack) for binary in (one, other)]
            if not (one.elf.has_sections and other.elf.has_sections):
                return same_bytes(*paths)
            first, second = (Image.of_descriptor(stack.enter_context(open(path, "rb")).fileno()) for path in paths)
            try:
                return not any(content_changes(first, second))
            except ElfError:
                return False

    def _on_disk(self, binary: Binary, stack: ExitStack) -> str:
        if binary.place is None:
            return binary.path or ""
        path = self._wheel.extract(self._wheel.members[binary.place])
        stack.callback(discard, path)
        return path
