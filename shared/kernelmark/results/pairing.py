"""Which result from before a change goes with which result from after it.

`compare` pairs whole rows and the report pairs rows of a frame, so the rule sees only each row's `Key`.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Sequence
from typing import NamedTuple


class Key(NamedTuple):
    subject: Hashable  # the kernel and the case: rows of different subjects never pair
    conditions: Hashable  # the device, the timer and the cache mode
    config: Hashable


def pair(before: Sequence[Key], after: Sequence[Key]) -> list[tuple[int, int]]:
    """The positions of each pair. A row is in at most one.

    Rows with equal keys pair first. Those left over pair across configurations, since a kernel's default may have
    changed. Last they pair across conditions, so that the user can be told why they can't be compared.
    """
    pairs = []
    old, new = list(range(len(before))), list(range(len(after)))
    for fields in (3, 2, 1):
        waiting: dict[Hashable, deque[int]] = defaultdict(deque)
        for position in new:
            waiting[after[position][:fields]].append(position)
        unpaired = []
        for position in old:
            if partners := waiting.get(before[position][:fields]):
                pairs.append((position, partners.popleft()))
            else:
                unpaired.append(position)
        old = unpaired
        new = sorted(position for positions in waiting.values() for position in positions)
    return pairs
