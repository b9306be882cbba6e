"""Sharing buffers among tensors that are never alive together."""

from collections.abc import Iterable, Mapping, Sequence


def shared_buffers(sizes: Mapping[str, int], uses: Sequence[Iterable[str]]) -> tuple[dict[str, int], list[int]]:
    """The buffer of each name that `uses` has, by its number, and each buffer's bytes.

    `uses` has the names that each step touches. The largest go first, each into the smallest buffer that is free.
    Ties do not depend on the order of a set, since a persistent launch has the result in its source.
    """
    spans: dict[str, tuple[int, int]] = {}
    for step, names in enumerate(uses):
        for name in names:
            if name in sizes:
                spans[name] = (spans.get(name, (step,))[0], step)
    places: dict[str, int] = {}
    buffers: list[int] = []
    busy: list[int] = []  # a bit for each step
    for name in sorted(spans, key=lambda name: (-sizes[name], spans[name], name)):
        first, last = spans[name]
        alive = (1 << last + 1) - (1 << first)
        place = places[name] = next(
            (buffer for buffer in reversed(range(len(busy))) if not busy[buffer] & alive), len(busy)
        )
        if place == len(busy):
            buffers.append(sizes[name])
            busy.append(0)
        busy[place] |= alive
    return places, buffers
