"""CSV files, TOML grids, miss logs and the bundled workloads."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import Activate, Conv2d, Floor, InputError, MatMul, Select
from tuner.workloads import bundled_names, read_workloads
from tuner.workloads.records import KEYS
from tuner.workloads.workload import MAX_PROBLEMS

TWO = {MatMul(64, 32, 16, adj_rhs=True): 1, MatMul(8, 4, 2, 3): 1}
MIXED = """\
name,op,m,n,k,h,w,c,filters,kh,kw,stride,pad,elements,function,dtype,adj_rhs,count
fc,matmul,1,10,20,,,,,,,,,,,,true,2
stem,conv,,1,,9,9,3,8,3,3,2x1,same,,,fp16,false,
act,activation,,,,,,,,,,,,100,sigmoid,,false,5
"""
GRID = """\
dtype = "fp16"
[dims]
batch = 2
[[matmul]]
m = ["batch * 4", 16]
n = 8
k = [1, 2]
[[conv2d]]
n = "batch"
h = 8
w = 8
c = 4
filters = 4
kh = 3
kw = 3
stride = [1, [2, 1]]
padding = [[0, 1, 0, 1]]
count = 3
"""


def miss(problem, count=1):
    return json.dumps({"problem": problem.to_json(), "count": count}) + "\n"


@pytest.fixture
def read(tmp_path):
    def read(text, name="w.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_workloads([tmp_path / name], **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        "m,n,k,batch,adj_rhs\n64,32,16,1,1\n8,4,2,3,0\n",
        "\ufeffM;N;K;B;Adj RHS\r\n64;32;16;1;TRUE\r\n;;;;\r\n8;4;2;3;FALSE\r\n",
        "Shapes of our model\n\nADJ_RHS\tBatch\tK\tN\tM\nyes\t\t16\t32\t64\nno\t3\t2\t4\t8",
        "name,m,n,k,b,adj_rhs\na,64,32,16,1,1\nb,8,4,2,3,0\nTotal,72,36,18,4,1\n",
        "shape,transB\n64x32x16,y\n8x4x2x3,n\n",
        "m,n,k,batch,adj_rhs\n64.0,32.0,16.0,1.0,1.0\n8,4,2,3\n",
    ],
)
def test_a_sheet_means_the_same_however_it_was_saved(read, text):
    assert read(text).counts == TWO


def test_a_file_without_a_header_is_m_n_k_b_and_repeats_are_counted(read):
    assert read("64,32,16,2\n8,4,2\n64,32,16,2\n").counts == {MatMul(64, 32, 16, 2): 2, MatMul(8, 4, 2): 1}


def test_one_sheet_holds_several_operators_and_dtype_fills_only_the_gaps(read):
    workload = read(MIXED, dtype="int8")
    stem = Conv2d(1, 9, 9, 3, 8, 3, 3, "float16", stride=(2, 1), padding=1)
    assert workload.counts == {
        MatMul(1, 10, 20, 1, "int8", adj_rhs=True): 2,
        stem: 1,
        Activate(100, "int8", "logistic"): 5,
    }
    assert workload.names[stem] == "stem"


@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("m,n,k\n1,2,3\n\n4,x,6\n", "line 4, column n"),
        ("m,n,k\n1,2,0\n", "line 2, column k"),
        ("m,n,k\n1,,3\n", "line 2, column n"),
        ("1,2,3,1\n1,2,3,-1\n", "line 2, column b"),
        ("m,n,k,dtype\n1,2,3,float64\n", "line 2, column dtype"),
        ("m,n,k,adj_lhs\n1,2,3,maybe\n", "line 2, column adj_lhs"),
        ("m,n,k,count\n1,2,3,0\n", "line 2, column count"),
        ("op,m,n,k\nfourier,1,2,3\n", "line 2, column op"),
        ("op,elements,m\nfloor,1,2\n", "line 2, column m"),
        ("n,h,w,c,filters,kh,kw,groups\n1,8,8,4,4,3,3,3\n", "line 2, column groups"),
        ("n,h,w,c,filters,kh,kw,pad\n1,8,8,4,4,3,3,1x2x3\n", "line 2, column pad"),
        ("n,h,w,c,filters,kh,kw\n1,2,2,4,4,3,3\n", "line 2, column kh"),
        ("m,n,k,adj_rsh\n1,2,3,1\n", "column adj_rsh: did you mean adj_rhs"),
    ],
)
def test_a_bad_row_names_its_file_line_and_column(read, text, place):
    with pytest.raises(InputError, match=f"w.csv, {place}"):
        read(text)


def test_a_column_that_is_not_read_is_reported(read):
    assert "remark" in read("m,n,k,remark\n1,2,3,slow\n").notices[0]


def test_a_name_cannot_steer_the_terminal(read):
    assert read('name,m,n,k\n"a\x1b[2J\nb",1,2,3\n').names == {MatMul(1, 2, 3): "a [2J b"}


def test_lists_expand_into_grids_over_the_given_dims(read):
    counts = read(GRID, "w.toml", dims={"batch": 3}).counts
    assert counts == {
        **{MatMul(m, 8, k, dtype="float16"): 1 for m in (12, 16) for k in (1, 2)},
        **{Conv2d(3, 8, 8, 4, 4, 3, 3, "float16", stride, padding=(0, 1, 0, 1)): 3 for stride in (1, (2, 1))},
    }


def test_a_toml_problem_may_name_its_own_operator(read):
    text = '[[problems]]\nop = ["floor", "select"]\nshape = [3, 5]\n'
    assert read(text, "w.toml").counts == {Floor(15): 1, Select(15): 1}


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("n = 8", "n = 0", r"\[\[matmul\]\] number 1, key n: "),
        ("n = 8", "n = []", "key n: the list is empty"),
        ("n = 8", "n = 8\nbatsh = 2", "key batsh: there is no such key"),
        ("n = 8", 'n = "9 ** 9 ** 9"', "key n: expected a whole number"),
        ("n = 8", 'n = "batch.real"', "key n: expected a whole number"),
        ("n = 8", "n = ", "line 6, column 5"),
        ("[[0, 1, 0, 1]]", "[0, 1, 0, 1]", r"key padding: .* write \[\[0, 1, 0, 1\]\]"),
        ("[[conv2d]]", "[[fourier]]", r"\[fourier\] is neither"),
        ("n = 8", f"n = {list(range(1, 999))}\nbatch = {list(range(1, 999))}", "over the limit of 20,000"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_grid_names_its_table_and_key(read, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(GRID.replace(old, new), "w.toml")


def test_a_dim_that_no_source_has_is_refused(read):
    with pytest.raises(InputError, match=r"--dim bach: .* it has batch"):
        read(GRID, "w.toml", dims={"bach": 3})


@pytest.mark.parametrize("name", ["misses.jsonl", "misses.json", "misses.csv", "misses.toml", "misses"])
def test_a_miss_log_is_known_by_its_content_and_its_counts_add(read, name):
    log = miss(MatMul(1, 2, 3), 4) + miss(Floor(7)) + miss(MatMul(1, 2, 3), 4) + miss(MatMul(1, 2, 3), 2)
    assert read(log, name).counts == {MatMul(1, 2, 3): 10, Floor(7): 1}


def test_a_users_kernel_in_a_miss_log_is_left_out(read):
    workload = read(miss(Floor(7)) + '{"problem": {"op": "kernel", "name": "scale", "sizes": {"n": 4}}, "count": 1}')
    assert workload.counts == {Floor(7): 1}
    assert [kind for kind, _ in workload.left_out] == ["kernel scale n=4"]


@pytest.mark.parametrize("appended", ["", miss(Floor(9))])
def test_a_torn_record_is_passed_over_with_a_notice(read, appended):
    workload = read(miss(Floor(7)) + miss(Floor(8))[:30] + appended)
    assert workload.counts == {Floor(7): 1} | ({Floor(9): 1} if appended else {})
    assert "line 2" in workload.notices[0]


@pytest.mark.parametrize("line", ["{oops\n", '{"problem": {"op": "floor"}}\n', miss(Floor(1), -1), "[1]\n"])
def test_a_bad_line_inside_a_miss_log_is_an_error(read, line):
    with pytest.raises(InputError, match=r"w\.csv, line 2"):
        read(miss(Floor(7)) + line + miss(Floor(8)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"m,n,k\n", "no rows"),
        (b"PK\x03\x04\x14\x00\x00", "is not an ONNX model, CSV"),
        (b'{\n "format": 1,\n "entries": []\n}', "a miss log has a line for each problem"),
        (b"Dear all,\nsee the attachment.\n", "no header row"),
        (b"1,1,1\n" * (MAX_PROBLEMS + 1), "limit of 20,000 rows"),
        (miss(Floor(1)).encode() + b"{}\n" * 200_000, "limit of 200,000 lines"),
    ],
    ids=lambda value: str(value[:12]),
)
def test_a_foreign_or_oversized_file_gets_a_message(read, content, cause):
    with pytest.raises(InputError, match=cause):
        read(content)


@pytest.mark.parametrize(
    ("name", "calls", "billion_products"),
    [("ResNet-50", 54, 4.09), ("mobilenet_v2", 53, 0.30), ("bert-base", 97, 11.17)],
)
def test_bundled_networks_have_their_known_sizes(name, calls, billion_products):
    counts = read_workloads([name]).counts
    assert counts.total() == calls
    assert round(sum(problem.flops * count for problem, count in counts.items()) / 2e9, 2) == billion_products


def test_the_decoder_reads_each_of_its_weights_once_for_a_token():
    counts = read_workloads(["llama"], dims={"generated": 1}).counts
    weights = sum(p.n * p.k * count for p, count in counts.items() if p.const_rhs and p.m == 1)
    logits = 32000 * 4096  # counted for the prompt too, which stands in for the embedding of the same size
    assert round((weights - logits) / 1e9, 1) == 6.6


@pytest.mark.parametrize("name", bundled_names())
def test_every_bundled_workload_takes_another_dtype(name):
    dtype = "bfloat16" if name in ("attention", "quantized") else "int8"
    assert {problem.dtype for problem in read_workloads([name], dtype=dtype).counts} == {dtype}


SAMPLES = {"w.csv": MIXED, "w.toml": GRID, "w.log": miss(MatMul(1, 2, 3)) + miss(Conv2d(1, 4, 4, 1, 1, 1, 1)) * 2}
PIECES = st.sampled_from([*'[]{}",=\n;-.x0\0', "1e99", "9" * 30, "true", "null", "nan", "[[]]", "{}", *sorted(KEYS)])


@pytest.mark.parametrize("name", SAMPLES)
@settings(max_examples=150)
@given(st.lists(st.tuples(st.integers(0, 300), st.integers(0, 6), PIECES | st.text(max_size=3)), max_size=3))
def test_damaged_text_gives_a_workload_or_an_input_error(read, name, edits):
    text = SAMPLES[name]
    for at, length, piece in edits:
        text = text[:at] + piece + text[at + length :]
    with contextlib.suppress(InputError):
        assert read(text, name).counts


ODD = st.sampled_from(
    ["-1", "1.5", "inf", "true", '""', '"x"', '"1//0"', "[[1], 2]", "[{a = 1}]", "2020-01-01", "[[[1]]]"]
)


@settings(max_examples=200)
@given(st.sampled_from(["n = 8\n", "h = 8\n", "batch = 2\n"]), st.sampled_from(sorted(KEYS)), ODD)
def test_a_toml_value_of_any_type_gives_a_workload_or_an_input_error(read, after, key, value):
    with contextlib.suppress(InputError):
        assert read(GRID.replace(after, f"{after}{key.upper()} = {value}\n"), "w.toml").counts


def test_a_column_of_weights_is_read_only_if_it_names_formats(tmp_path):
    def read(column, cell):
        (tmp_path / "w.csv").write_text(f"m,n,k,{column}\n1,8,64,{cell}\n")
        return list(read_workloads([tmp_path / "w.csv"]).counts)

    assert read("Weights", "Q4_0") == [MatMul(1, 8, 64, weights="q4_0")]
    assert read("weights", 512) == read("weight", 0.5) == [MatMul(1, 8, 64)]
    for column, cell, cause in (("weights", "iq4_xs", "no format"), ("weight", "q4_0", "did you mean weights")):
        with pytest.raises(InputError, match=cause):
            read(column, cell)
