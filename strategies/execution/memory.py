"""Packs tensors into an arena, where those whose lifetimes do not overlap share bytes."""

import bisect
import heapq
from collections.abc import Sequence

import attrs


@attrs.define(eq=False)
class Block:
    """`size` bytes that are needed from step `first` to step `last`, both included. A size that varies is guessed."""

    size: int
    first: int
    last: int
    stage: int = 0
    """How many times a run has paused for sizes that depend on data, before these bytes are needed."""
    offset: int = 0


def assign_offsets(blocks: Sequence[Block], alignment: int) -> int:
    """Set each block's offset, taking the smallest gap that fits as it comes to life. Returns the arena's size."""
    gaps: list[tuple[int, int]] = []  # (start, end), sorted, never adjacent
    alive: list[tuple[int, int, int]] = []  # (last step, start, end)
    top = 0
    for block in sorted(blocks, key=lambda block: (block.first, -block.size)):
        while alive and alive[0][0] < block.first:
            _release(gaps, *heapq.heappop(alive)[1:])
        size = -(-block.size // alignment) * alignment
        if not size:
            continue
        gap = min((g for g in gaps if g[1] - g[0] >= size), key=lambda g: g[1] - g[0], default=None)
        if gap:
            gaps.remove(gap)
            block.offset = gap[0]
            _release(gaps, gap[0] + size, gap[1])
        else:
            block.offset = gaps.pop()[0] if gaps and gaps[-1][1] == top else top
            top = block.offset + size
        heapq.heappush(alive, (block.last, block.offset, block.offset + size))
    return top


def assign_slots(blocks: Sequence[Block]) -> list[list[int]]:
    """Group blocks whose sizes vary into slots, each as large as its largest block. Returns their positions by slot.

    From the largest down, each goes to the smallest slot that is free for its whole life.
    """
    slots: list[tuple[list[tuple[int, int]], list[int]]] = []  # the sorted lifetimes, and the members
    for position in sorted(range(len(blocks)), key=lambda each: -blocks[each].size):
        life = blocks[position].first, blocks[position].last
        for lives, members in reversed(slots):
            at = bisect.bisect(lives, life)
            if (not at or lives[at - 1][1] < life[0]) and (at == len(lives) or life[1] < lives[at][0]):
                lives.insert(at, life)
                members.append(position)
                break
        else:
            slots.append(([life], [position]))
    return [members for _, members in slots]


def _release(gaps: list[tuple[int, int]], start: int, end: int) -> None:
    """Add a range to the sorted `gaps`, merged with those that it touches."""
    if start == end:
        return
    index = bisect.bisect(gaps, (start, end))
    if index < len(gaps) and gaps[index][0] == end:
        end = gaps.pop(index)[1]
    if index and gaps[index - 1][1] == start:
        index -= 1
        start = gaps.pop(index)[0]
    gaps.insert(index, (start, end))
