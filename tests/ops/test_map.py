"""Element-wise expressions and copies."""

import math

import numpy as np
import pytest

from tests.drivers.altered import altered_runtime
from tests.random_calls import generator, pick, seeds
from tests.view_calls import Tensors, assert_close, random_shape, with_specials
from tuner import InputError, Map
from tuner.ops.core.dtypes import FLOATS, INTEGERS
from tuner.ops.core.functions import FUNCTIONS
from tuner.ops.core.tensor import TensorInfo
from tuner.ops.map.expression import TYPES, Constant, Input, apply, cast, evaluate
from tuner.ops.map.problem import copy_call, map_call
from tuner.ops.map.text import Formula, parse
from tuner.plan.dtypes import DTYPES

SPECIAL = [0.0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, 2, 3, -3, 41, 1e-6, -1e-6, 30, -30, 88.5, 100, -100, 1e30, -1e30]
SPECIAL += [math.inf, -math.inf, math.nan]


def edge_values(rng, dtype):
    if dtype == "bool":
        return np.array([False, True])
    if DTYPES[dtype].is_float:
        with np.errstate(over="ignore"):
            return np.array([*SPECIAL, *rng.normal(0, 2, 21)]).astype(dtype)
    limits = np.iinfo(dtype)
    values = [0, 1, 2, 3, 7, 8, 31, 32, 64, 100, limits.max, limits.min, -1, -2, -7, *rng.integers(-99, 99, 6).tolist()]
    return np.array([value for value in values if value >= limits.min], dtype)


def check_together(rt, seed, expressions, arrays):
    """In one kernel, of which row i is the i-th expression, since a build takes far longer than a run."""
    selector, whole = Input(len(arrays), "int32"), expressions[0]
    for place, expression in list(enumerate(expressions))[1:]:
        whole = apply("where", apply("equal", selector, place), expression, whole)
    tensors = Tensors(rt, generator("together", seed), seed)
    rows = np.arange(len(expressions), dtype=np.int32)[:, None]
    inputs = [tensors.put(f"x{i}", array, dense=True) for i, array in enumerate([*arrays, rows])]
    out = tensors.put("out", np.zeros((len(expressions), arrays[0].size), whole.dtype), dense=True)
    tensors.run(map_call(whole, inputs, out), vector_width=4 if seed % 2 else 16, vectors_per_item=1)
    for expression, row in zip(expressions, tensors.read(), strict=True):
        print(Formula(expression).text(whole.dtype))
        assert_close(row, np.broadcast_to(evaluate(expression, arrays), row.shape), 1e-6)


def check_functions(rt, dtype, seed):
    rng = generator("functions", dtype, seed)
    values = edge_values(rng, dtype)
    arrays = [np.repeat(values, values.size), np.tile(values, values.size), rng.choice(values, values.size**2)]
    x, expressions = [Input(i, dtype) for i in range(3)], []
    for name, function in FUNCTIONS.items():
        if DTYPES[dtype].kind in function.kinds:
            operands = [apply("less", x[0], x[1]), *x[1:]] if name == "where" else x[: function.operands]
            expressions.append(cast(apply(name, *operands), dtype))
    for first in range(0, len(expressions), 28):
        check_together(rt, seed, expressions[first : first + 28], arrays)


@seeds(2)
def test_every_function_of_floats_matches_its_definition(rt, seed):
    check_functions(rt, "float16" if seed % 4 > 1 else "float32", seed)


@seeds(3)
def test_every_function_of_integers_matches_its_definition(rt, seed):
    check_functions(rt, ("int64", "uint8", "bool", *INTEGERS)[seed % 11], seed)


@seeds(1)
def test_casts_and_powers_of_mixed_types(rt, seed):
    rng = generator("casts", seed)
    x, n = Input(0), Input(1, "int32")
    casts = [cast(cast(operand, dtype), "float32") for operand in (x, n) for dtype in TYPES]
    small = apply("clip", n, -3, 5)
    powers = [apply("pow", x, exponent) for exponent in (small, 2, 3.0, 4, -1, 0.5)]
    powers.append(cast(apply("pow", small, apply("round", apply("clip", x, 0, 9))), "float32"))
    floats = edge_values(rng, "float32")
    arrays = [floats, rng.choice(edge_values(rng, "int32"), floats.size)]
    check_together(rt, seed, casts, arrays)
    check_together(rt, seed, powers, arrays)


def test_the_approximations_of_a_cpu_hold_over_their_whole_range(rt):
    x = np.concatenate([np.linspace(-87, 88, 4001), np.linspace(-5, 5, 4001), np.geomspace(1e-20, 1, 500)], dtype="f4")
    problem = Map(3, x.size, "x0: [cols], x1: [rows] -> where(x1 == 0, exp(x0), where(x1 == 1, erf(x0), tanh(x0)))")
    wanted = [[function(float(value)) for value in x] for function in (math.exp, math.erf, math.tanh)]
    np.testing.assert_allclose(rt.run(problem, x, np.arange(3, dtype="f4")), wanted, 1e-6)


@pytest.mark.parametrize(
    "names", ["log log1p expm1 sinh cosh asinh acosh atanh", "asin acos atan sin cos tan floor ceil round rsqrt"]
)
def test_a_cpus_own_functions_hold_for_floats_of_every_size(rt, cpu_only, names):
    rng, count = np.random.default_rng(0), 20_000
    sizes = np.concatenate([np.geomspace(1e-37, 3e38, count), rng.uniform(0, 2, count), rng.uniform(0, 90, count)])
    x = (sizes * rng.choice([-1, 1], sizes.size)).astype("f4")
    y = np.round(rng.normal(0, 3, x.size), 1).astype("f4")
    names = [*names.split(), "pow"]
    terms = [f"{name}(x0, x2)" if name == "pow" else f"{name}(x0)" for name in names]
    text = "".join(f"where(x1 == {row}, {term}, " for row, term in enumerate(terms)) + "0" + ")" * len(terms)
    problem = Map(len(terms), x.size, f"x0: [cols], x1: [rows], x2: [cols] -> {text}")
    for name, row in zip(names, rt.run(problem, x, np.arange(len(terms), dtype="f4"), y), strict=True):
        with np.errstate(all="ignore"):
            wanted = FUNCTIONS[name].reference(*(x.astype(float), y.astype(float))[: FUNCTIONS[name].operands])
            np.testing.assert_allclose(row, wanted.astype("f4"), 1e-6, 1e-37, err_msg=name)


def test_integer_division_truncates_and_the_remainders_differ_in_sign():
    a, b = np.array([7, -7, 7, -7, 5]), np.array([2, 2, -2, -2, 0])
    results = [evaluate(apply(name, Input(0, "int64"), Input(1, "int64")), [a, b]) for name in ("div", "mod", "fmod")]
    assert [result.tolist() for result in results] == [[3, -3, -3, 3, 0], [1, 1, -1, -1, 0], [1, -1, 1, -1, 0]]


@seeds(2)
def test_a_chain_broadcasts_over_views(rt, seed):
    rng = generator("chain", seed)
    tensors, shape = Tensors(rt, rng, seed), random_shape(rng, pick(rng, 0, 1, 2, 3, 4, 5), 40)

    def operand(dtype):
        own = [pick(rng, size, size, 1) for size in shape][rng.integers(len(shape) + 1) :]
        return with_specials(rng, np.asarray(rng.normal(0, 3, pick(rng, shape, own))).astype(dtype))

    arrays = [operand(pick(rng, *FLOATS)) for _ in range(3)] + [operand(pick(rng, "int64", "int8", "bool"))]
    a, b, c, n = (Input(i, array.dtype.name) for i, array in enumerate(arrays))
    shared = apply("add", apply("mul", a, b), c)
    expression = apply("where", cast(n, "bool"), apply("mul", shared, apply("tanh", shared)), apply("relu", a))
    out = tensors.empty("out", shape, pick(rng, *FLOATS))
    plan = tensors.run(map_call(expression, [tensors.put(f"x{i}", array) for i, array in enumerate(arrays)], out))

    with np.errstate(invalid="ignore"):
        t = arrays[0].astype(float) * arrays[1] + arrays[2]
        wanted = np.where(arrays[3], t * np.tanh(t), np.maximum(arrays[0], 0))
    assert_close(tensors.read(), np.broadcast_to(wanted, shape))
    assert len(plan.steps) == 1


@seeds(4)
def test_a_copy_moves_bits_between_any_two_views(rt, seed):
    rng = generator("copy", seed)
    tensors, dtype = Tensors(rt, rng, seed), pick(rng, "float32", "float16", "int64", "uint8", "float64")
    shape = (*random_shape(rng, pick(rng, 1, 2, 3), 20), pick(rng, 3, 8, 16, 21))
    x = np.frombuffer(rng.bytes(math.prod(shape) * np.dtype(dtype).itemsize), dtype).reshape(shape)
    view, order = tensors.put("x0", x), rng.permutation(len(shape))
    turned = view.view([shape[axis] for axis in order], [view.strides[axis] for axis in order])
    tensors.run(copy_call(turned, tensors.empty("out", turned.shape, dtype)))
    assert tensors.read().tobytes() == x.transpose(order).tobytes()


def test_a_call_names_the_problem_that_is_most_like_its_views():
    out = TensorInfo((2, 5, 7, 8), "float16")
    planes = TensorInfo((2, 8, 5, 7), "float32")
    inputs = [planes.view(out.shape, [planes.strides[axis] for axis in (0, 2, 3, 1)]), TensorInfo((8,), "float16")]
    expression = apply("mul", apply("sub", Input(0), Input(1, "float16")), 0.1)
    problem = map_call(expression, inputs, out).problem
    assert problem == Map(70, 8, "x0: float32[transposed], x1: [cols] -> (x0 - x1) * 0.1", "float16")


@seeds(20)
def test_the_text_of_an_expression_reads_back(seed):
    rng = generator("text", seed)
    nodes = [Input(i, pick(rng, "float32", "float16", "int64", "bool")) for i in range(4)]
    nodes += [Constant(pick(rng, -1.5, 0.1, math.inf, -math.inf, math.nan), "float32"), Constant(-3, "int64")]
    nodes += [Constant(True, "bool"), Constant(2, "float16")]
    while len(nodes) < 40:
        name = pick(rng, *FUNCTIONS, "neg", "sub", "not", "less", "pow")
        try:
            made = apply(name, *(pick(rng, *nodes) for _ in range(FUNCTIONS[name].operands)))
        except InputError:
            continue
        nodes.append(cast(made, pick(rng, made.dtype, made.dtype, pick(rng, *TYPES))))
    for node in nodes:
        assert parse(Formula(node).text("float32"), "float32").expression == node


def test_spellings_of_one_expression_are_one_problem():
    assert Map(1, 8, " y = ADD(x0,1)\ny*y ") == Map(1, 8, "x0: fp32 -> (x0 + 1.0) * (x0 + 1)")
    assert Map(1, 8, "(x0 + 1) * (x0 + 1)").expression == "t0 = x0 + 1.0; t0 * t0"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("x0 +", "cannot be read"),
        ("", "is its result"),
        ("frobnicate(x0)", "no function 'frobnicate'"),
        ("x0.__class__", "cannot hold"),
        ("'*/ }'", "cannot hold"),
        ("x1: int32 -> x0 + x1", "cannot mix float32 and int32"),
        ("x0: int32 -> sqrt(x0)", "sqrt does not take int32"),
        ("x0: uint8 -> x0 + 300", "300 is no value of uint8"),
        ("x0: [diagonal] -> x0", "LAYOUT is one of"),
        ("where(x0, x1, x2)", "must be bool"),
        ("clip(x0)", "takes 3 operands"),
        (" + ".join(f"x{i}" for i in range(9)), "limit of 8"),
        ("abs(" * 150 + "x0" + ")" * 150, "limit of 128"),
        ("-" * 3000 + "x0", "cannot be read"),
        ("x0" + " " * 5000, "limit of 4,000"),
    ],
    ids=lambda text: text[:20],
)
def test_a_bad_expression_is_refused_with_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        Map(4, 4, text)


def test_test_inputs_keep_clear_of_the_steps_of_an_expression():
    case, *_ = Map(300, 1000, "x1: [cols] -> floor(x0 * x1 * 10)").cases(np.random.default_rng(0))
    exact = case.inputs["x0"].astype(float) * case.inputs["x1"] * 10
    assert np.abs(1 - np.rint(exact) / exact).min() > 2e-7
    assert np.array_equal(case.outputs["out"].values, np.floor(exact))


@pytest.fixture(params=["built-in", "as for Mesa"])
def either_rt(rt, request):
    return rt if request.param == "built-in" else altered_runtime("#define MESA 1\n")


def test_sine_cosine_and_tangent_hold_for_every_size_of_angle(either_rt):
    rng = generator("angles")
    sizes = np.concatenate([np.geomspace(1e-30, 3e38, 3000), np.arange(1, 1001) * (np.pi / 2), rng.uniform(0, 9, 996)])
    x = np.concatenate([sizes * rng.choice([-1, 1], sizes.size), [0, np.inf, -np.inf, np.nan]], dtype="f4")
    problem = Map(3, x.size, "x0: [cols], x1: [rows] -> where(x1 == 0, sin(x0), where(x1 == 1, cos(x0), tan(x0)))")
    with np.errstate(invalid="ignore"):
        wanted = [function(x.astype(float)) for function in (np.sin, np.cos, np.tan)]
    np.testing.assert_allclose(either_rt.run(problem, x, np.arange(3, dtype="f4")), wanted, 1e-6)


def test_a_cast_to_float16_inside_an_expression_rounds_ties_to_even(either_rt):
    halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
    ties = np.append((halves[1:] + halves[:-1]) / 2, np.float32(65520))
    x = np.concatenate([halves, -ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf), [np.inf, np.nan]], dtype="f4")
    with np.errstate(over="ignore"):
        wanted = x.astype(np.float16).astype(np.float32)
    np.testing.assert_array_equal(either_rt.run(Map(1, x.size, "float32(float16(x0))"), x[None])[0], wanted)
