"""Launches as the phases of a persistent one, whose work-groups wait for each other; see `kernels/common/phases.h`.

Launches that differ only in their buffers are of one kind, and share their code. Their fixed numbers are compiled in.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import cast

from tuner.plan.dtypes import DTYPES
from tuner.plan.expressions import Expression, Integer, Ranges, bounds
from tuner.plan.joining import memory_of
from tuner.plan.plan import Argument, Bytes, Launch, Local, Memory, PackedProgram, Plan, Program, Scalar, Scratch, Step
from tuner.plan.scopes import Scope, scoped
from tuner.plan.sources import BUILT_INS, kernel_source
from tuner.plan.wire import scalar_bytes

PHASES_HEADER, KERNEL = "common/phases.h", "phases"
_COUNTERS, _ALIGNING = 96, 256
_WARP, _TEAM_BARRIERS = 32, 15
_MANY_BUFFERS, _LEAD_PART = 64, 4
"""From so many buffers on, a leading launch takes a quarter of them."""
_BUFFER = Memory("")
_WHOLE = {1: "uchar", 2: "ushort", 4: "uint", 8: "ulong"}


@dataclass(frozen=True)
class Crew:
    """The work-groups of a persistent launch. They have one work-item each, or else PTX."""

    groups: int
    threads: int
    slots: int
    """The most in a phase."""
    argument_bytes: int
    local_memory: int


def _group(launch: Launch) -> tuple[int, ...]:
    return (*(launch.local_size or ()), 1, 1, 1)[:3]


def _sync(size: int, crew: Crew) -> str:
    return "" if size == 1 else "PHASE_SYNC()" if size == crew.threads else f"PHASE_SYNC_TEAM({size})"


def _scope(launch: Launch, crew: Crew, tag: str) -> Scope | None:
    (x, y, z), program = _group(launch), launch.program
    size = x * y * z
    item = "0" if size == 1 else "this_phase->item" if crew.threads == 1 else f"phase_id() % {size}"
    macros = {
        "get_local_id(axis)": f"((size_t)phase_along({item}, axis, {x}, {y}))",
        "get_local_size(axis)": f"((size_t)((axis) == 0 ? {x} : (axis) == 1 ? {y} : {z}))",
        "get_group_id(axis)": "((size_t)this_phase->group[axis])",
        "get_num_groups(axis)": "((size_t)this_phase->groups[axis])",
        "get_global_id(axis)": "(get_group_id(axis) * get_local_size(axis) + get_local_id(axis))",
        "get_global_size(axis)": "(get_num_groups(axis) * get_local_size(axis))",
        **({"AWAIT_INPUTS()": "phase_await(this_phase)"} if size == crew.threads else {}),
        **({"barrier(flags)": _sync(size, crew)} if size != crew.threads or size == 1 else {}),
    }
    text = "".join(f"#undef {name.partition('(')[0]}\n#define {name} {value}\n" for name, value in macros.items())
    source = program.source.removeprefix(kernel_source(BUILT_INS))
    return scoped(Program(source, program.options, program.ptx_target), launch.kernel, tag, text)


def can_be_phase(step: Step, crew: Crew) -> bool:
    """Of a plan without images, and with no `Value`."""
    if not isinstance(step, Launch) or step.user_kernel or Expression in map(type, _group(step)):
        return False
    size = math.prod(_group(step))
    taken = (Memory, Scalar, type(None), *[Local] * (size == crew.threads))
    if not all(type(arg) in taken or (isinstance(arg, Bytes) and len(arg.data) == 4) for arg in step.args):
        return False
    if not (scope := _scope(step, crew, "p")):
        return False
    fits = size <= crew.threads and (size % _WARP == 0 or not scope.cooperates)
    return size == 1 or fits or (crew.threads == 1 and not scope.cooperates)


def _kind(launch: Launch) -> Launch:
    program = launch.program.plain if isinstance(launch.program, PackedProgram) else launch.program
    return replace(launch, program=program, args=tuple(_BUFFER if isinstance(a, Memory) else a for a in launch.args))


class _Writer:
    """`passed` has the arguments that may change from run to run."""

    def __init__(self, crew: Crew, ranges: Ranges) -> None:
        self._crew, self._ranges, self.passed = crew, ranges, dict[Argument, str]()

    def _size(self, value: Integer) -> str:
        if isinstance(value, Expression):
            return self.passed.setdefault(Scalar("int64", cast("int", value)), f"passed{len(self.passed)}")
        return str(value)

    def _arguments(self, kind: Launch, shared: str) -> Iterator[str]:
        buffers = iter(range(len(kind.args)))
        for place, arg in enumerate(kind.args):
            if isinstance(arg, Memory):
                yield f"(global void *)buffers[own[{next(buffers)}]]"
            elif isinstance(arg, Local):
                yield f"(local void *){shared}.given{place}"
            elif isinstance(arg, Bytes):
                yield self.passed.setdefault(arg, f"passed{len(self.passed)}")
            elif not isinstance(arg, Scalar):
                yield "0"
            elif isinstance(arg.value, Expression):
                yield self._size(arg.value)
            else:
                data = scalar_bytes(arg)
                yield f"as_{DTYPES[arg.dtype].opencl}(({_WHOLE[len(data)]}){int.from_bytes(data, 'little'):#x}ul)"

    def case(self, number: int, kind: Launch, scope: Scope) -> tuple[str, str, int]:
        """The function that runs a slot, its member of the union of local memory, and the count of slots."""
        crew, group = self._crew, _group(kind)
        size, grid = math.prod(group), (*kind.global_size, 1, 1)[:3]
        most = math.prod(bounds(items, self._ranges)[1] // own for items, own in zip(grid, group, strict=True))
        slots = max(1, min(crew.slots, most if size >= _WARP or crew.threads == 1 else -(-most * size // _WARP)))
        teams = max(1, min(crew.threads // size, -(-most // slots)))
        teams = min(teams, _TEAM_BARRIERS) if scope.cooperates and size > 1 else teams
        counts = ", ".join(f"(uint){self._size(items)} / {own}" for items, own in zip(grid, group, strict=True))
        shared, team = f"shared->kind{number}", "team" if scope.cooperates else 0
        call = f"{scope.function}(phase, {shared}.own + {team}, {', '.join(self._arguments(kind, shared))})"
        wait = "" if scope.awaits and size == crew.threads else "phase_await(phase); "
        fitting = f"PHASE_TEAMS({teams}, {scope.locals})" if scope.cooperates else teams
        run = f"PHASE_RUN({counts}, {size}, {fitting}, {_sync(size, crew) if scope.cooperates else ''}, {call})"
        given = (
            f" uchar given{place}[{max(1, bounds(arg.nbytes, self._ranges)[1])}] __attribute__((aligned(128)));"
            for place, arg in enumerate(kind.args)
            if isinstance(arg, Local)
        )
        own = f"struct {scope.locals} own[{fitting if scope.cooperates else 1}];"
        case = f"PHASE_KIND void phase_kind{number}(PHASE_PARAMETERS) {{ const uint slots = {slots}; {wait}{run} }}"
        return case, f"struct {{ {own}{''.join(given)} }} kind{number};", slots


def _pieces(launches: Sequence[Launch], most: int, *, leads: bool) -> list[tuple[list[Launch], dict[Memory, int]]]:
    """Stretches of the launches that have at most so many buffers, each with their numbers."""
    pieces: list[tuple[list[Launch], dict[Memory, int]]] = []
    every = len(memory_of(launches))
    first = min(most, every // _LEAD_PART) if leads and every >= _MANY_BUFFERS else most
    for launch in launches:
        own = [arg for arg in launch.args if isinstance(arg, Memory)]
        if not pieces or len(pieces[-1][1].keys() | own) > (first if len(pieces) == 1 else most):
            pieces.append(([], {}))
        pieces[-1][0].append(launch)
        for buffer in own:
            pieces[-1][1].setdefault(buffer, len(pieces[-1][1]))
    return pieces


_KERNEL = """
constant uint phase_rows[] = {{{rows}}};
typedef union {{ {members} }} PhaseShared;
#define PHASE_PARAMETERS \\
    Phase *phase, local PhaseShared *shared, global uchar *local *buffers, local const uint *own, uint slot{passed}
{functions}

kernel __attribute__((reqd_work_group_size(PHASE_THREADS, 1, 1)))
void {name}(global uint *counters, int first_row, int tickets{buffers}{passed}) {{
    local PhaseShared shared;
    local uint rows[{row_words}], turns[2];
    global uchar *local buffers[{buffer_count}];
    for (uint i = PHASE_ID; i < {row_words}; i += PHASE_THREADS) rows[i] = phase_rows[i];
    if (PHASE_ID == 0) {{ {stores} }}
    Phase phase;
    phase.counters = counters, phase.ticket = 0;
    local const uint *row = rows + first_row;
    for (uint turn = 0, ticket = phase_next(&phase, turns, false); ticket < tickets;) {{
        while (ticket >= row[1]) row += {width};
        const uint slot = ticket - (phase.ready = row[0]);
        switch (row[2]) {{
{cases}
        }}
        phase_await(&phase);
        ticket = phase_next(&phase, turns + (turn ^= 1), true);
    }}
    phase_leave(counters);
}}
"""


def _cleared(counters: Memory) -> Launch:
    source = "kernel void clear_counters(global uint *counters) { counters[get_global_id(0)] = 0; }\n"
    return Launch(Program(source), "clear_counters", (_COUNTERS,), (1,), (counters,))


def persistent(launches: Sequence[Launch], crew: Crew, ranges: Ranges, state: str, *, leads: bool = False) -> Plan:
    """It does what the launches do, each of which `can_be_phase`. It has a further launch wherever the buffers become
    too many for one. A phase's row has its first ticket, the end of its tickets, its kind, and its buffers.

    `leads` says that the device is idle until it starts. A GPU's driver takes a third of a microsecond for each buffer,
    so a launch with few of them then comes first, and runs while the rest is enqueued.
    """
    writer, counters, kinds = _Writer(crew, ranges), Memory(state), [*dict.fromkeys(map(_kind, launches))]
    tags: dict[tuple[Program, str, tuple[int, ...]], str] = {}
    named = (tags.setdefault((kind.program, kind.kernel, _group(kind)), f"p{len(tags)}") for kind in kinds)
    scopes = [cast("Scope", _scope(kind, crew, tag)) for kind, tag in zip(kinds, named, strict=True)]
    functions, members, slots = zip(*map(writer.case, range(len(kinds)), kinds, scopes), strict=True)
    pieces = _pieces(launches, crew.argument_bytes // 8 - len(writer.passed) - 3, leads=leads and crew.threads > 1)
    width, count = 3 + max(kind.args.count(_BUFFER) for kind in kinds), max(len(buffers) for _, buffers in pieces)

    numbers, rows, arguments = {kind: number for number, kind in enumerate(kinds)}, list[int](), []
    for own, buffers in pieces:
        first, tickets = len(rows), 0
        for launch in own:
            number, places = numbers[_kind(launch)], (buffers[a] for a in launch.args if isinstance(a, Memory))
            rows += (tickets, tickets := tickets + slots[number], number, *places, *[0] * width)[:width]
        unused = [None] * (count - len(buffers))
        arguments.append((counters, Scalar("int32", first), Scalar("int32", tickets), *buffers, *unused))

    passed = (f", {'uint' if isinstance(arg, Bytes) else 'long'} {name}" for arg, name in writer.passed.items())
    handed = ", ".join(("&phase, &shared, buffers, row + 3, slot", *writer.passed.values()))
    kernel = _KERNEL.format(
        name=KERNEL,
        rows=", ".join(map(str, rows)),
        row_words=len(rows),
        width=width,
        buffer_count=count,
        buffers="".join(f", global uchar *buffer{number}" for number in range(count)),
        passed="".join(passed),
        functions="\n".join(functions),
        stores=" ".join(f"buffers[{number}] = buffer{number};" for number in range(count)),
        members=" ".join(members),
        cases="\n".join(f"        case {n}: phase_kind{n}({handed}); break;" for n in range(len(kinds))),
    )
    built_ins = kernel_source(BUILT_INS) * launches[0].program.source.startswith(kernel_source(BUILT_INS))
    room = crew.local_memory - 4 * len(rows) - 8 * count - _ALIGNING
    macros = {"THREADS": crew.threads, "PTX": int(crew.threads > 1), "ROOM": room}
    settings = "".join(f"#define PHASE_{name} {value}\n" for name, value in macros.items())
    texts = dict.fromkeys(scope.text for scope in scopes)
    program = Program("".join((built_ins, settings, kernel_source(PHASES_HEADER), *texts, kernel)))
    grid = (crew.groups * crew.threads,), (crew.threads,)
    steps = tuple(Launch(program, KERNEL, *grid, (*own, *writer.passed)) for own in arguments)
    return Plan(steps, (_cleared(counters),), (Scratch(state, 4 * _COUNTERS, "state"),))
