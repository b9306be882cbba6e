"""Small stand-ins for a text encoder, a decoder with a cache and a U-Net, spelled as PyTorch exports them."""

from tests.graph.models import model_of

_NUMBERS = """
    zero = Constant<value_int = 0>() one = Constant<value_int = 1>() two = Constant<value_int = 2>()
    first = Constant<value_ints = [0]>() second = Constant<value_ints = [1]>() both = Constant<value_ints = [1, 2]>()
    heads = Constant<value_ints = [2, 8]>() rest = Constant<value_ints = [-1]>() root = Constant<value_float = 2.83>()
    lowest = Constant<value_float = -1e30>() none = Constant<value_float = 0.0>() tiny = Constant<value_float = 1e-5>()
    shape = Shape(tokens) length = Gather(shape, one) split = Concat<axis = 0>(shape, heads)
    merged = Concat<axis = 0>(shape, rest) words = Gather(vocabulary, tokens)
"""
_HEADS = """
    x = Add(words, places) projected = MatMul(x, w) apart = Reshape(projected, split)
    q = Transpose<perm = [0, 2, 1, 3]>(apart)
"""
_MIXING = """
    turned = Transpose<perm = [0, 1, 3, 2]>(keys) raw = MatMul(q, turned) scores = Div(raw, root)
    masked = Add(scores, hidden) weights = Softmax(masked) mixed = MatMul(weights, keys)
    by_token = Transpose<perm = [0, 2, 1, 3]>(mixed) joined = Reshape(by_token, merged) total = Add(joined, x)
"""
_WEIGHTS = "float[4, 16] vocabulary, float[512, 16] table, float[16, 16] w"

ENCODER = model_of(
    f"""g (int64[1, sequence] tokens, float[1, sequence] mask, {_WEIGHTS}) => (float[] y, float[] pooled) {{
    {_NUMBERS} end = Unsqueeze(length, first) places = Slice(table, first, end) {_HEADS}
    keys = Identity(q) hidden = Unsqueeze(mask, both) {_MIXING}
    mean = ReduceMean(total, rest) centred = Sub(total, mean) squares = Mul(centred, centred)
    variance = ReduceMean(squares, rest) safe = Add(variance, tiny) spread = Sqrt(safe) y = Div(centred, spread)
    sums = ReduceSum(y, second) count = Cast<to = 1>(length) pooled = Div(sums, count)
}}""",
    "vocabulary table w",
)

DECODER = model_of(
    f"""g (int64[1, sequence] tokens, float[1, 2, past, 8] cache, {_WEIGHTS}) => (float[] total, float[] keys) {{
    {_NUMBERS} cached = Shape(cache) start = Gather(cached, two) end = Add(start, length)
    positions = Range(start, end, one) places = Gather(table, positions) {_HEADS}
    keys = Concat<axis = 2>(cache, q) columns = Range(zero, end, one) rows = Unsqueeze(positions, second)
    later = Greater(columns, rows) hidden = Where(later, lowest, none) {_MIXING}
}}""",
    "vocabulary table w",
)

UNET = model_of(
    """g (float[1, 4, height, width] x, float[4, 4, 3, 3] down, float[4, 12, 3, 3] up) => (float[] y) {
    strided = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, down) half = Relu(strided)
    quarter = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(half) shape = Shape(x)
    near = Resize<nearest_mode = "floor", coordinate_transformation_mode = "asymmetric">(half, , , shape)
    far = Resize<mode = "linear">(quarter, , , shape)
    joined = Concat<axis = 1>(x, near, far) y = Conv<pads = [1, 1, 1, 1]>(joined, up)
}""",
    "down up",
)
