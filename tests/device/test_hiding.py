"""Sub-groups as a capability, and hiding capabilities with CLTUNE_WITHOUT."""

import json
from dataclasses import replace
from importlib import resources

import pytest

from tests.drivers.profiles import ADRENO, APPLE, MALI
from tests.native.tools import system_driver
from tuner import InputError, MatMul, Runtime, Table
from tuner.device.hiding import hidden_by_environment, hide
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.ops.core.estimates.constants import constants
from tuner.ops.core.family import default_config
from tuner.search.journal import Journal, Trial
from tuner.table.finding import shipped_table

H100 = Table.load(resources.files("tuner.results") / "nvidia-h100-80gb-hbm3.json").device


@pytest.mark.parametrize(
    ("profile", "options"),
    [
        (ADRENO, {}),
        (ADRENO.answering(EXTENSIONS="cl_khr_subgroups"), {"-cl-std": "CL2.0"}),
        (MALI.answering(EXTENSIONS="cl_khr_subgroups"), {"-cl-std": "CL3.0"}),
        (MALI.answering(MAX_NUM_SUB_GROUPS=16), {"-cl-std": "CL3.0"}),
        (MALI.answering(MAX_NUM_SUB_GROUPS=0), {}),
        (APPLE.answering(MAX_NUM_SUB_GROUPS=16, EXTENSIONS="cl_khr_subgroups"), {}),
    ],
)
def test_sub_groups_come_from_the_extension_or_opencl_3_with_the_option_that_they_need(profile, options):
    device = profile.described()
    assert (device.subgroups, device.subgroup_options) == (bool(options), options)


def test_a_stored_device_without_the_keys_lacks_those_capabilities():
    device = Table.from_json({"format": 1, "device": {"name": "GPU", "kind": "gpu"}, "entries": []}).device
    assert (device.subgroups, device.replay, device.without) == (False, False, "")


def test_words_may_have_any_case_order_and_spaces_and_an_unknown_one_is_named(monkeypatch):
    monkeypatch.setenv("CLTUNE_WITHOUT", " Images , PTX,, ptx fp16")
    assert hide(H100, hidden_by_environment()).name == f"{H100.name} without ptx,images,fp16"
    monkeypatch.setenv("CLTUNE_WITHOUT", " ")
    assert hide(H100, hidden_by_environment()) == H100
    monkeypatch.setenv("CLTUNE_WITHOUT", "ptx,Tensor")
    with pytest.raises(InputError, match="CLTUNE_WITHOUT cannot hide 'Tensor'"):
        Runtime()


def test_each_word_hides_its_own_capability():
    whole = replace(H100, subgroups=True, fp16=True, replay=True)

    def missing(word):
        device = hide(whole, {word})
        present = {"ptx": device.inline_ptx or device.mma or device.wgmma, "images": device.image_width}
        present |= {"dot": device.dot_product != "none", "fp16": device.fp16}
        present |= {"subgroups": device.subgroups, "replay": device.replay}
        return {name for name, has in present.items() if not has}

    assert missing("ptx") == {"ptx", "dot"}
    assert all(missing(word) == {word} for word in ("images", "subgroups", "fp16", "dot", "replay"))
    assert hide(hide(whole, {"dot"}), {"ptx"}) == hide(whole, {"ptx", "dot"})


@pytest.mark.parametrize("whole", [H100, ADRENO.described()], ids=["h100", "adreno"])
def test_such_a_device_shares_no_table_and_no_trial_with_the_whole_one(whole, tmp_path):
    device, problem = hide(whole, {"ptx"}), MatMul(64, 64, 64)
    assert shipped_table(device) is None
    assert (constants(device), device.opencl_name) == (constants(whole), whole.opencl_name)
    with Journal(tmp_path / "j.sqlite") as journal:
        for other in (whole, whole.as_reported):
            assert not Table(other).is_for(device)
            assert not Table(device).is_for(other)
            journal.add(other, Trial(problem, default_config(problem, whole), Measurement(Outcome.OK, Timing(9.0)), ""))
        assert journal.trials(device, problem) == []


@pytest.mark.parametrize("place", [(), ("--remote", "local")], ids=["here", "agent"])
def test_workers_and_agents_tune_it_and_the_whole_device_refuses_its_table(place, cltune, monkeypatch, tmp_path):
    monkeypatch.setenv("CLTUNE_WITHOUT", "images")
    for name, value in system_driver().items():
        monkeypatch.setenv(name, value)
    cltune("matmul", "--shape", "8x8x8", "--trials", "1", "--table", tmp_path / "t.json", *place)
    stored = json.loads((tmp_path / "t.json").read_text())
    assert (stored["device"]["without"], stored["device"]["image_width"], len(stored["entries"])) == ("images", 0, 1)
    assert stored["device"]["name"].endswith(" without images")
    monkeypatch.delenv("CLTUNE_WITHOUT")
    refused = cltune("matmul", "--shape", "8x8x8", "--table", tmp_path / "t.json", *place, status=2)
    assert "without images, not for" in " ".join(refused.stderr.split())
