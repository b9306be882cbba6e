"""The real client, with simulated workers on a virtual clock."""

import math
from collections import Counter
from dataclasses import replace

import pytest

from benchmarks.fleet import Recording, SimulatedCluster
from tests.check.tables import GPU, entry, table
from tuner import Floor, Table
from tuner.errors import InputError, TuningError
from tuner.measure.outcome import Measurement, Outcome, Timing
from tuner.ops.core.context import CallKey
from tuner.search.journal import Trial
from tuner.tuning.cluster.protocol import Failed, Joined, Lost, WorkerInfo
from tuner.tuning.fleet import table_paths, tune_with
from tuner.tuning.options import Options
from tuner.tuning.progress import Listener

OTHER_GPU, CPU = replace(GPU, name="Other GPU"), replace(GPU, name="Test CPU", kind="cpu")
PROBLEMS = [Floor(1000 + n) for n in range(8)]
TRIAL = Trial(PROBLEMS[0], entry().config, Measurement(Outcome.OK, Timing(1.0)), entry().fingerprint)


def worker(name, device=GPU, host=None, unit="0"):
    return WorkerInfo(name, name, host or name, 0, device, unit)


class Cluster(SimulatedCluster):
    """A problem takes 10 s. Where `failure(worker, problem)` gives a message, that follows one trial at once."""

    def __init__(self, failure=lambda worker, problem: None):
        super().__init__(dict.fromkeys(PROBLEMS, Recording(entry(), [(10.0, TRIAL)])), 0.0, 0.0, lambda: 0.0)
        self._failure, self.sent = failure, []

    def send(self, worker, task, setup):
        self.sent.append((self.now(), worker.name, task))
        if message := self._failure(worker, task.problem):
            self.post(self.now(), worker, replace(TRIAL, problem=task.problem))
            self.post(self.now(), worker, message)
        else:
            super().send(worker, task, setup)


@pytest.fixture
def run(tmp_path):
    def tune(cluster, *workers, ends_at=math.inf):
        return tune_with(
            cluster, workers, Counter(map(CallKey, PROBLEMS)), Options(table=tmp_path), Listener(), ends_at
        )

    return tune


def test_each_kind_of_device_gets_every_problem_once_spread_over_its_workers(run):
    cluster = Cluster()
    groups = run(cluster, worker("a"), worker("b"), worker("c", OTHER_GPU))
    assert Counter(name for _, name, _ in cluster.sent) == {"a": 4, "b": 4, "c": 8}
    assert [group.table_path.name for group in groups] == ["other-gpu.json", "test-gpu.json"]
    for group in groups:
        assert list(Table.load(group.table_path).entries) == [result.problem for result in group.results] == PROBLEMS


def test_two_workers_on_one_gpu_take_turns_and_two_gpus_of_a_host_do_not(run):
    sharing, apart = Cluster(), Cluster()
    run(sharing, worker("a", host="h"), worker("b", host="h"))
    run(apart, worker("a", host="h"), worker("b", host="h", unit="1"))
    assert (sharing.now(), apart.now()) == (80, 40)


def test_a_cpu_has_its_host_to_itself_and_is_not_starved(run):
    cluster = Cluster()
    run(cluster, worker("a", host="h"), worker("b", host="h", unit="1"), worker("c", CPU, host="h", unit="cpu"))
    assert [(at, name) for at, name, _ in cluster.sent[:6]] == [
        (0, "a"),
        (0, "b"),
        (10, "c"),
        (20, "a"),
        (20, "b"),
        (30, "c"),
    ]


def test_a_lost_workers_problem_goes_to_another_with_the_trials_that_it_had(run):
    cluster = Cluster(lambda worker, problem: worker.name == "a" and Lost())
    [group] = run(cluster, worker("a"), worker("b"))
    first, again = (task for _, _, task in cluster.sent if task.problem == cluster.sent[0][2].problem)
    assert (len(first.earlier), len(again.earlier)) == (0, 1)
    assert len(cluster.sent) == len(PROBLEMS) + 1
    assert all(result.config for result in group.results)


def test_a_worker_that_joins_takes_over_from_the_last_one_lost(run):
    cluster = Cluster(lambda worker, problem: worker.name == "a" and Lost())
    cluster.post(5, worker("stranger", OTHER_GPU), Joined())
    cluster.post(6, worker("b"), Joined())
    [group] = run(cluster, worker("a"))
    assert len(Table.load(group.table_path)) == len(PROBLEMS)


def test_a_device_with_no_worker_left_fails_the_job_once_the_others_are_saved(run, tmp_path):
    with pytest.raises(TuningError, match=r"no worker is left for Other GPU .* 8 of its problems"):
        run(Cluster(lambda worker, problem: worker.name == "a" and Lost()), worker("a", OTHER_GPU), worker("b"))
    assert len(Table.load(tmp_path / "test-gpu.json")) == len(PROBLEMS)


def test_a_problem_that_always_fails_is_given_up_and_the_rest_are_tuned(run):
    [group] = run(Cluster(lambda worker, problem: problem == PROBLEMS[3] and Failed("no memory")), worker("a"))
    assert [result.problem for result in group.results if not result.config] == [PROBLEMS[3]]
    assert "no memory" in group.results[3].failure


def test_a_worker_that_always_fails_is_given_up_and_costs_no_problem(run):
    cluster = Cluster(lambda worker, problem: worker.name == "a" and Failed("the device does not answer"))
    [group] = run(cluster, worker("a"), worker("b"))
    assert sum(name == "a" for _, name, _ in cluster.sent) == 3
    assert all(result.config for result in group.results)


def test_more_workers_give_each_problem_more_of_the_time(run):
    one, four = Cluster(), Cluster()
    run(one, worker("a"), ends_at=800)
    run(four, *map(worker, "abcd"), ends_at=800)
    assert one.sent[0][2].share.seconds == pytest.approx(75, rel=0.05)
    assert four.sent[0][2].share.seconds == pytest.approx(300, rel=0.05)
    assert all(at + task.share.seconds + task.share.grace <= 800 for at, _, task in four.sent)


def test_one_unreadable_table_stops_the_job_before_any_file_is_made(run, tmp_path):
    (tmp_path / "test-gpu.json").write_text('{"format": 2}')
    with pytest.raises(InputError, match="upgrade cltune"):
        run(Cluster(), worker("a"), worker("b", OTHER_GPU))
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"format": 2}']


def test_a_name_gains_the_driver_where_two_would_collide_and_keeps_it(tmp_path):
    paths = table_paths(tmp_path, [GPU, replace(GPU, driver="10/../b"), OTHER_GPU])
    assert [path.name for path in paths] == ["test-gpu-9.1.json", "test-gpu-10-..-b.json", "other-gpu.json"]
    table().save(paths[0])
    assert table_paths(tmp_path, [GPU]) == paths[:1]
