"""Which result from before a change goes with which result from after it.

`compare` pairs whole rows and the report pairs rows of a frame, so the rule sees only each row's `Key`.
"""

from collections.abc import Hashable, Sequence

# The subject (the kernel and the case), the conditions (the device, the timer and the cache mode), and the
# configuration. It is a plain tuple because a report makes one for each of up to a million rows.
Key = tuple[Hashable, Hashable, Hashable]


def pair(before: Sequence[Key], after: Sequence[Key]) -> list[tuple[int, int]]:
    """The positions of each pair. A row is in at most one.

    Rows with equal keys pair first. Those left over pair across configurations, since a kernel's default may have
    changed. Last they pair across conditions, so that the user can be told why they can't be compared.
    Different subjects never pair.
    """
    pairs = []
    old, new = list(range(len(before))), list(range(len(after)))
    for fields in (3, 2, 1):
        waiting: dict[Hashable, list[int]] = {}
        for position in reversed(new):
            waiting.setdefault(after[position][:fields], []).append(position)
        unpaired = []
        for position in old:
            if partners := waiting.get(before[position][:fields]):
                pairs.append((position, partners.pop()))
            else:
                unpaired.append(position)
        old = unpaired
        new = sorted(position for positions in waiting.values() for position in positions)
    return pairs
