"""The table's file, finding one, and lookup."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from importlib import resources

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tuner import CltuneWarning, InputError, MatMul, Runtime, Table
from tuner.device.capabilities import Capabilities
from tuner.ops.core.family import complete, why_illegal
from tuner.table.entry import Entry, RunnerUp
from tuner.table.finding import find_tables
from tuner.table.fingerprint import fingerprint
from tuner.table.lookup import Lookup
from tuner.table.table import update_table

GPU = Capabilities("Mali-G78", "ARM", "r32", image_width=8192, image_height=8192)
SHIPPED = [file for file in resources.files("tuner.results").iterdir() if file.name.endswith(".json")]


def entry(problem, **values):
    return Entry(problem, complete({"family": "direct"} | values, problem), 10.0, 20.0)


def table_of(*entries, device=GPU):
    return Table(device, {entry.problem: entry for entry in entries})


def test_a_saved_table_is_sorted_and_loads_equal(tmp_path):
    table = table_of(entry(MatMul(100, 8, 8), m0=2), entry(MatMul(20, 8, 8), m0=3))
    table.save(tmp_path / "t.json")
    assert Table.load(tmp_path / "t.json") == table
    assert [row["problem"]["m"] for row in json.loads((tmp_path / "t.json").read_text())["entries"]] == [20, 100]


def test_what_this_version_does_not_know_stays_in_the_file(tmp_path):
    document = table_of(entry(MatMul(8, 8, 8))).to_json()
    document["entries"][0] |= {"config": {"family": "future", "depth": 3}, "note": "mine"}
    document["entries"].append({"problem": {"op": "fft", "n": 8}, "config": {"family": "radix"}})
    (tmp_path / "t.json").write_text(json.dumps(document))
    update_table(tmp_path / "t.json", GPU, [entry(MatMul(9, 9, 9))])
    first, _, last = json.loads((tmp_path / "t.json").read_text())["entries"]
    assert [first, last] == document["entries"]
    with pytest.warns(CltuneWarning, match="future"):
        assert Lookup([Table.load(tmp_path / "t.json")], GPU).choose(MatMul(8, 8, 8)).source == "predicted"


def test_writers_at_the_same_time_lose_no_entry(tmp_path):
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda m: update_table(tmp_path / "t.json", GPU, [entry(MatMul(m, 8, 8))]), range(1, 13)))
    assert len(Table.load(tmp_path / "t.json")) == 12


def test_a_slower_winner_does_not_displace_what_another_tuner_found_meanwhile(tmp_path):
    path, problem = tmp_path / "t.json", MatMul(8, 8, 8)
    fast = entry(problem, m0=2)
    fast = replace(fast, driver=GPU.driver, fingerprint=fingerprint(fast.config, problem, GPU))
    slow = replace(fast, config=entry(problem, m0=3).config, time_us=11.0)
    update_table(path, GPU, [fast], seen={})
    update_table(path, GPU, [slow], seen={})
    assert Table.load(path).entries[problem].config == fast.config
    update_table(path, GPU, [slow], seen=Table.load(path).by_key)  # it has raced the entry, whatever that recorded
    assert Table.load(path).entries[problem].config == slow.config


def test_lookup_takes_the_exact_entry_then_a_legal_one_of_another_entry_then_the_default():
    image = {"n0": 4, "export_rhs_to_cl_image": True}
    lookup = Lookup([table_of(entry(MatMul(64, 64, 64), m0=2, **image), entry(MatMul(900, 900, 900), m0=3))], GPU)
    choices = {
        MatMul(64, 64, 64): ("exact", 2),
        MatMul(64, 64, 64, const_rhs=True): ("exact", 2),
        MatMul(60, 64, 64): ("predicted", 2),
        MatMul(800, 800, 800): ("predicted", 3),
        MatMul(64, 63, 64): ("predicted", 3),  # too ragged for an image
    }
    assert {p: (lookup.choose(p).source, lookup.choose(p).config.m0) for p in choices} == choices
    assert lookup.choose(MatMul(64, 64, 64, adj_rhs=True)).source == "default"
    assert lookup.choose(MatMul(64, 64, 64, dtype="f16")).source == "default"


def test_an_exact_entry_of_the_lower_table_comes_before_a_prediction_of_the_upper():
    upper = table_of(entry(MatMul(64, 64, 64), m0=2))
    lower = table_of(entry(MatMul(64, 64, 64), m0=3), entry(MatMul(65, 64, 64), m0=4))
    lookup = Lookup([upper, lower], GPU)
    assert [lookup.choose(MatMul(m, 64, 64)).config.m0 for m in (64, 65)] == [2, 4]


@pytest.mark.parametrize("m0", ["4 -DEVIL", 0, 2.0, True, 10**9])
def test_an_illegal_value_in_a_table_is_never_chosen(m0):
    lookup = Lookup([table_of(entry(MatMul(8, 8, 8), m0=m0))], GPU)
    with pytest.warns(CltuneWarning, match="m0"):
        choice = lookup.choose(MatMul(8, 8, 8))
    assert type(choice.config.m0) is int
    assert why_illegal(choice.config, MatMul(8, 8, 8), GPU) is None


def test_a_directory_gives_this_devices_table_and_this_drivers_first(tmp_path):
    with pytest.warns(CltuneWarning, match="no table"):
        assert find_tables(tmp_path, GPU) == []
    table_of(device=replace(GPU, name="Adreno")).save(tmp_path / "a.json")
    table_of(device=replace(GPU, driver="r30")).save(tmp_path / "b.json")
    with pytest.warns(CltuneWarning, match="r30"):
        find_tables(tmp_path, GPU)
    table_of().save(tmp_path / "c.json")
    assert [table.device for table in find_tables(tmp_path, GPU)] == [GPU]


def test_another_devices_table_is_an_error_unless_the_caller_insists(tmp_path):
    table = table_of(entry(MatMul(8, 8, 8), m0=2))
    with pytest.raises(ValueError, match="Mali-G78"):
        Runtime(table=table)
    assert Runtime(table=table, any_device=True).lookup.choose(MatMul(8, 8, 8)).config.m0 == 2
    with pytest.raises(ValueError, match="absent"):
        Runtime(table=tmp_path / "absent")


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: file.name)
def test_a_shipped_table_is_found_and_legal(file):
    table = Table.load(file)
    assert find_tables(None, table.device) == [table]
    for entry in table:
        assert why_illegal(entry.config, entry.problem, table.device) is None


def test_a_prediction_splits_a_deep_reduction_that_would_leave_the_device_idle():
    table = Table.load(SHIPPED[0])
    lookup = Lookup([table], table.device)
    deep, wide = (lookup.choose(problem) for problem in (MatMul(200, 200, 40_000), MatMul(3000, 3000, 3000)))
    assert (deep.source, wide.source) == ("predicted", "predicted")
    assert deep.config.split_k > 4
    assert wide.config.tile_m * wide.config.tile_n >= 64 * 128


def test_a_prediction_trusts_a_config_less_where_its_entry_was_compiled_otherwise():
    desktop = Table.load(SHIPPED[0]).device
    tile = {"family": "tiled", "tile_m": 64, "tile_n": 64, "tile_k": 16, "m0": 8, "n0": 8}

    def measured(k, lanes_n):  # the estimate does not tell the two configs apart
        return entry(MatMul(2048, 2048, k), **tile, lanes_n=lanes_n)

    lookup = Lookup([table_of(measured(976, 4), measured(984, 8), device=desktop)], desktop)
    assert [lookup.choose(MatMul(2048, 2048, k)).config.lanes_n for k in (1008, 1000)] == [4, 8]


def test_poor_times_count_against_a_config_that_was_lucky_once():
    desktop = Table.load(SHIPPED[0]).device
    tile = {"family": "tiled", "tile_m": 64, "tile_n": 64, "tile_k": 16, "m0": 8, "n0": 8}
    lucky = replace(entry(MatMul(2048, 2048, 1024), **tile, lanes_n=4), time_us=6.0)
    steady = [entry(MatMul(2048, 2048, k), **tile, lanes_n=8) for k in (1024 - 192, 1024 + 192)]
    poor = [replace(e, runners_up=(RunnerUp(lucky.config, 3 * e.time_us),)) for e in steady]
    lookups = (Lookup([table_of(lucky, *others, device=desktop)], desktop) for others in (steady, poor))
    assert [lookup.choose(MatMul(2048, 2048, 1088)).config.lanes_n for lookup in lookups] == [4, 8]


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@given(st.data(), JSON)
def test_a_table_with_any_value_replaced_loads_or_raises_our_error(data, value):
    document = table_of(entry(MatMul(8, 8, 8))).to_json()
    item = document["entries"][0]
    parent = data.draw(st.sampled_from([document, document["device"], item, item["problem"], item["config"]]))
    parent[data.draw(st.sampled_from(list(parent)))] = value
    try:
        table = Table.from_json(document)
    except InputError:
        return
    assert Table.from_json(json.loads(json.dumps(table.to_json()))).entries.keys() == table.entries.keys()
