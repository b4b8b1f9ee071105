"""Find the blocks of a member's deflate stream that its edited copy can keep, so that they need no compressing."""

import os
from collections.abc import Callable, Iterator
from typing import NamedTuple

from wheelfix._wheel.splice import EMPTY_LENGTHS, STORED_HEADER_BITS, Splicer
from wheelfix._wheel.zipwrite import Packed

#: How far back a block may refer.
WINDOW = 32 << 10
#: Blocks are joined into runs of about this much content. One that is many times as large is not kept.
_RUN, _LARGEST_BLOCK = 1 << 20, 8 << 20


class BlockRun(NamedTuple):
    """Consecutive blocks: the offsets of their content, and those of their bits in the stream."""

    span: range
    bits: range


def unchanged_runs(splicer: Splicer, old: Packed, read_at: Callable[[int, int], bytes]) -> list[BlockRun]:
    """List, in order, the runs of blocks whose content is the same in the edited copy, as is all that they refer to."""
    runs: list[BlockRun] = []
    for block in _unchanged_blocks(splicer, old, read_at):
        if runs and runs[-1].bits.stop == block.bits.start and len(runs[-1].span) < _RUN:
            last = runs.pop()
            runs.append(BlockRun(range(last.span.start, block.span.stop), range(last.bits.start, block.bits.stop)))
        else:
            runs.append(block)
    return runs


def _unchanged_blocks(splicer: Splicer, old: Packed, read_at: Callable[[int, int], bytes]) -> Iterator[BlockRun]:
    offset = start = start_bit = first_safe = 0
    for content, end_bit in splicer.blocks(old.chunks()):
        new = read_at(offset, len(content))
        offset += len(content)
        if new != content:
            is_far_back = len(new) == len(content) >= WINDOW and new.endswith(content[-WINDOW:])
            first_safe = offset if is_far_back else offset + WINDOW
        if end_bit is not None:
            block = BlockRun(range(start, offset), range(start_bit, end_bit))
            # This passes over stored blocks, which are tied to whole bytes and so cannot be shifted.
            is_compressed = len(block.bits) < 8 * len(block.span)
            if start >= first_safe and is_compressed and len(block.span) <= _LARGEST_BLOCK:
                yield block
            start, start_bit = offset, end_bit


def as_piece(old: Packed, bits: range) -> bytes:
    """Copy some blocks so that they start on a whole byte and, through an empty stored block, end on one."""
    assert isinstance(old.source, int)
    first, skipped = divmod(bits.start, 8)
    raw = os.pread(old.source, -(-bits.stop // 8) - first, old.offset + first)
    number = int.from_bytes(raw, "little") >> skipped & (1 << len(bits)) - 1
    return number.to_bytes(-(-(len(bits) + STORED_HEADER_BITS) // 8), "little") + EMPTY_LENGTHS
