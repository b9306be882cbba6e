"""Plans through their wire format."""

import struct
import zlib
from dataclasses import fields, is_dataclass, replace
from functools import partial

import pytest

from tests.ops import test_conv2d, test_matmul
from tests.random_calls import DTYPES, generator, legal_example, seeds
from tuner import Activate, Conv2d, Floor, MatMul, Select
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import make_plan, shortlist
from tuner.plan import plan as plans
from tuner.plan.packing import packed
from tuner.plan.plan import (
    Bytes,
    GivenImage,
    Image,
    Launch,
    Local,
    Memory,
    Plan,
    Program,
    Scalar,
    Scratch,
    Transfer,
    Value,
)
from tuner.plan.wire import WireError, decode, encode

CPU = Capabilities("cpu", kind="cpu", compute_units=8, vector_width=8, local_memory=512 << 10)
GPU = Capabilities("gpu", max_group_size=1024, local_memory=226 << 10, fast_local_memory=True, fp16=True)
GPU = replace(GPU, inline_ptx=True, mma=True, wgmma=True, mmul=True, image_width=65536, image_height=65536)

PROGRAM = Program("kernel void k() {} // größer", ("-DA=1", "-DB"), "sm_90a")
IMAGE = Image("pixels", "rhs", "float16", 5, 7, offset=64, alias_pitch=128, writable=True, constant=True)
ARGS = (None, Memory("out"), GivenImage("in", "uint8", 3, 2, 4, True), Value("float32", "scale"), Local(256))
SCALARS = (Scalar("int64", -(2**40), "stride", "lhs"), Scalar("uint64", 2**64 - 1), Scalar("float16", -0.5))
PACKED = packed(Launch(PROGRAM, "k", (1,), None, (*ARGS, *[Scalar("int8", 1), Scalar("int32", 2)] * 6)))
EVERYTHING = Plan(
    (
        PACKED,
        Launch(PROGRAM, "k", (2**33, 2, 1), (4, 2, 1), (*ARGS, *SCALARS, Bytes(b"\1\2", "pair")), user_kernel=True),
        Transfer(IMAGE),
    ),
    (
        Launch(PROGRAM, "first", (1,), None, ()),
        Launch(replace(PROGRAM, options=(), ptx_target=None), "k", (1,), None, ()),
    ),
    (Scratch("sums", 2**35, "prepared"), Scratch("counters", 4, "state"), Scratch("spare", 1)),
    (IMAGE, replace(IMAGE, alias_pitch=None, writable=False)),
)


def with_header(rest, version=2):
    return b"cltplan\0" + struct.pack("<3Q", version, len(rest), zlib.crc32(rest)) + rest


def numbers(*values):
    return struct.pack(f"<{len(values)}Q", *values)


def texts(*strings):
    return numbers(len(strings)) + b"".join(numbers(len(text) + 1) + text + b"\0" for text in strings)


def records(value):
    if is_dataclass(value):
        yield value
        value = tuple(vars(value).values())
    for item in value if isinstance(value, tuple) else ():
        yield from records(item)


def launching(*args):
    return Plan((Launch(Program("s"), "k", (9,), None, args),))


@pytest.mark.parametrize(
    ("operator", "family"),
    [(problem.op, name) for problem in (MatMul(1, 1, 1), Conv2d(*[1] * 7)) for name in problem.families()],
)
@seeds(3)
def test_a_random_plan_of_each_family_comes_back_equal(operator, family, seed):
    rng, device = generator("wire", family, seed), CPU if family.endswith(("packed", "dots", "strips")) else GPU
    draw = partial(test_matmul.random_problem, rng, DTYPES, 600)
    draw = draw if operator == "matmul" else partial(test_conv2d.random_problem, rng, family=family)
    problem, config = legal_example(rng, family, device, draw)
    plan = make_plan(config, problem.dense_call(), device)
    assert decode(encode(plan)) == plan


@pytest.mark.parametrize("problem", [Floor(1000), Select(77), Activate(4096)], ids=str)
def test_element_wise_plans_come_back_equal(problem):
    made = [make_plan(config, problem.dense_call(), GPU) for config in shortlist(problem, GPU)]
    assert made
    assert [decode(encode(plan)) for plan in made] == made


def test_every_field_of_a_plan_travels_and_a_source_does_so_once():
    assert decode(encode(EVERYTHING)) == EVERYTHING
    assert encode(EVERYTHING).count(PROGRAM.source.encode()) == 1
    compared = [(record, field) for record in records(EVERYTHING) for field in fields(record) if field.compare]
    assert {type(record) for record, _ in compared} == set(filter(is_dataclass, vars(plans).values())) - {plans.Region}
    # A field that is left out comes back as its default, so each must differ from that somewhere.
    differing = {field for record, field in compared if getattr(record, field.name) != field.default}
    assert {field.name for _, field in compared if field not in differing} == {"region"}


def test_the_bytes_are_as_the_manual_says():
    strings = texts(b"k", b"int16", b"size", b"m", b"s")
    programs, no_memory_or_preparation = numbers(1, 0, 4, 0, 0), numbers(0, 0, 0)
    steps = numbers(1, 0, 0, 0, 1, 9, 0) + numbers(1, 3, 1, 2) + b"\xfe\xff" + numbers(2, 3) + numbers(0)
    expected = with_header(strings + programs + no_memory_or_preparation + steps)
    assert encode(launching(Scalar("int16", -2, "size", "m"))) == expected


def test_version_1_is_read_with_its_state_declared():
    programs, scratch = numbers(1, 0, 0, 0), numbers(3, 1, 8, 1, 2, 8, 1, 3, 8, 0)
    launch = numbers(0, 0, 0, 1, 9, 0)
    preparation = numbers(2) + launch + numbers(1, 1, 1, 0) + launch + numbers(2, 1, 2, 1, 4, 0)
    strings = texts(b"k", b"counters", b"panels", b"spare", b"rhs")
    plan = decode(with_header(strings + programs + scratch + numbers(0) + preparation + numbers(0), version=1))
    assert [scratch.kind for scratch in plan.scratch] == ["state", "prepared", "temporary"]
    assert plan.setup == {"counters": plan.preparation[0]}


def test_state_is_what_a_plan_declares():
    fill = Launch(PROGRAM, "k", (1,), None, (Memory("table"),))
    assert not Plan((), (fill,), (Scratch("table", 4, "prepared"),)).setup
    assert Plan((), (fill,), (Scratch("table", 4, "state"),)).setup == {"table": fill}


@pytest.mark.parametrize("change", [{"kernel": "other"}, {"args": PACKED.args[1:]}, {"args": PACKED.args[::-1]}])
def test_a_launch_that_does_not_fit_its_packed_program_is_refused(change):
    with pytest.raises(WireError, match="packed"):
        decode(encode(Plan((replace(PACKED, **change),))))


def test_a_float_is_rounded_as_the_kernel_would_get_it():
    [rounded] = struct.unpack("f", struct.pack("f", 0.1))
    assert decode(encode(launching(Scalar("float32", 0.1)))) == launching(Scalar("float32", rounded))


@pytest.mark.parametrize("arg", [Scalar("int32", 2**31), Scalar("uint8", -1), Scalar("int64", 10**30), Local(-1)])
def test_a_number_that_does_not_fit_is_refused(arg):
    with pytest.raises(WireError, match="does not fit"):
        encode(launching(arg))


def test_a_later_version_is_named():
    data = encode(EVERYTHING)
    with pytest.raises(WireError, match="version 3"):
        decode(data[:8] + b"\3" + data[9:])


def test_every_cut_and_every_changed_byte_is_refused():
    data = encode(EVERYTHING)
    for place in range(len(data)):
        changed = data[:place] + bytes([data[place] ^ 0x10]) + data[place + 1 :]
        for damaged in (data[:place], changed, with_header(data[32:][: place - 33 or -1])):
            with pytest.raises(WireError):
                decode(damaged)


@seeds(2)
def test_damage_under_a_right_checksum_gives_our_error_or_a_whole_plan(seed):
    rng, rest, refused = generator("damage", seed), encode(EVERYTHING)[32:], 0
    for _ in range(1500):
        place, removed = rng.integers(len(rest)), rng.choice([0, 1, 1, 1, 8])
        inserted = rng.integers(0, rng.choice([3, 16, 256]), rng.choice([removed, removed, 8]), "uint8").tobytes()
        try:
            plan = decode(with_header(rest[:place] + inserted + rest[place + removed :]))
        except WireError:
            refused += 1
        else:
            assert encode(decode(encode(plan))) == encode(plan)
    assert 500 < refused < 1500
