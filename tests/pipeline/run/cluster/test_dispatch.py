"""The dispatcher against a simulated cluster, whose faults come in any order and take no time."""

import heapq
import math
import pickle
import random
from collections import Counter
from types import SimpleNamespace

import pytest

from marginbench._config.compose import compose
from marginbench._config.settings import parse_settings
from marginbench._plan.plan import make_plan
from marginbench._run import pace
from marginbench._run.cluster import dispatch
from marginbench._run.cluster.backlog import Backlog, batch_seconds
from marginbench._run.cluster.dispatch import Dispatcher
from marginbench._run.cluster.heartbeats import Heartbeats, WorkerList
from marginbench._run.cluster.scheduler import RemoteTask, TaskLostError
from marginbench._run.cluster.task import Batch, Reply
from marginbench.tasks._common.errors import MarginbenchError
from marginbench.tasks._families._base.solution import Status
from marginbench.tasks._worker.answer import Answer, Phase
from marginbench.tasks._worker.supervisor import Attempt


@pytest.fixture(scope="module")
def plan():
    (sweep,) = compose(["datasets=[iris,wine]", "formulations=svc", "c=[1,2,3,4,5]", "seed=[0,1,2,3]"])
    return make_plan(parse_settings(sweep))


@pytest.fixture(scope="module")
def jobs(plan):
    return [configuration.job(fold) for configuration in plan.configurations for fold in configuration.folds]


@pytest.fixture
def times(plan, monkeypatch):
    """Makes the predictions of a run that has measured nothing, from a function that guesses for a configuration."""

    def times(guess):
        monkeypatch.setattr(pace, "_guess", guess)
        predicted = pace.SolveTimes()
        for configuration in plan.configurations:
            predicted.expect(configuration, configuration.job(configuration.folds[0]))
        return predicted

    return times


class SimulatedCluster:
    """Stands in for the cluster and its scheduler. One task ends at each look, and ``fault`` may act before that."""

    connected, is_local = True, True

    def __init__(self, threads, seed=0):
        self.scheduler, self.random = self, random.Random(seed)
        self.threads, self.silent, self.payloads = dict(threads), set(), {}
        self.tasks, self.sent, self.said, self.most_delivering, self.looks = [], [], [], 0, 0
        self.fault = lambda: None
        self.outcome = self.reply

    def submit(self, function, argument, worker, done):
        assert worker not in self.silent
        self.sent.append(argument)
        self.tasks.append(sent := SimpleNamespace(task=RemoteTask(), argument=argument))
        sent.worker, sent.done = worker, done
        assert sum(other.worker == worker for other in self.open()) <= self.threads[worker]
        self.most_delivering = max(self.most_delivering, sum(not isinstance(t.argument, Batch) for t in self.open()))
        return sent.task

    def open(self):
        return [sent for sent in self.tasks if not sent.task.watching.cancelled()]

    def workers(self):
        self.looks += 1
        assert self.looks < 20_000, "the sweep does not end"
        self.fault()
        # Tasks that were given up end too, as on a worker that wakes.
        if ready := [sent for sent in self.tasks if sent.worker in self.threads.keys() - self.silent]:
            self.tasks.remove(sent := self.random.choice(ready))
            outcome = self.outcome(sent.worker, sent.argument)
            setattr(sent.task, "error" if isinstance(outcome, Exception) else "result", outcome)
            sent.task.ended = True
            sent.done(sent.task)
        return WorkerList(threads=dict(self.threads), silent=frozenset(self.silent))

    def reply(self, worker, argument):
        held = self.payloads.setdefault(worker, set())
        if not isinstance(argument, Batch):
            return held.update(argument)
        if argument.data not in held:
            return Reply(missing=(argument.data,))
        keys = [job.key for job in pickle.loads(argument.jobs)][: self.random.randint(1, 30)]
        answers = [Answer(status=Status.SOLVED, wall_seconds=0.01, message=key) for key in keys]
        attempts = [Attempt(key=answer.message, answer=answer, phase=Phase.SCORING) for answer in answers]
        return Reply(attempts=attempts)

    def demand(self, threads):
        pass


@pytest.fixture
def solve(plan, jobs, times, monkeypatch):
    monkeypatch.setattr(dispatch, "_TICK_SECONDS", 0)

    def solve(cluster, *, exclusive=False):
        backlog = Backlog(jobs, times(lambda _: 0.01))
        dispatcher = Dispatcher(cluster, plan, backlog, cluster.said.append, exclusive=exclusive)
        answered = [pair for pairs in dispatcher.answers() for pair in pairs]
        assert Counter(job.key for job, _ in answered) == Counter(job.key for job in jobs)
        assert not cluster.open()
        return {job.key: answer for job, answer in answered}

    return solve


def workers(count, threads=1, hosts=1):
    return {f"tcp://host{number % hosts}:{number}": threads for number in range(count)}


@pytest.mark.parametrize("seed", range(12))
def test_every_job_is_answered_once_whatever_befalls_the_workers(solve, seed, monkeypatch):
    monkeypatch.setattr(dispatch, "_TRIES", 1000)  # so that bad luck alone fails none
    cluster, draw = SimulatedCluster(workers(4, threads=1 + seed % 3, hosts=2), seed), random.Random(seed)
    faults = Counter()

    def fault():
        faults[name := draw.choice(["die", "freeze", "wake", "join", "forget", *[None] * 15])] += 1
        victim = draw.choice(sorted(cluster.threads) or [None])
        if name == "die":
            cluster.threads.pop(victim, None)
        elif name == "freeze" and victim:
            cluster.silent.add(victim)
        elif name == "wake":
            cluster.silent.discard(victim)
        elif name == "join":
            cluster.threads[f"tcp://host{cluster.looks % 3}:{cluster.looks + 10}"] = 2
        elif name == "forget":
            cluster.payloads.pop(victim, None)
        cluster.silent &= cluster.threads.keys()

    cluster.fault = fault
    cluster.outcome = lambda *task: TaskLostError() if draw.random() < 0.05 else cluster.reply(*task)
    assert all(answer.message == key for key, answer in solve(cluster, exclusive=seed % 4 == 3).items())
    assert faults["die"] + faults["freeze"] > 0


def test_only_the_solve_that_kills_its_workers_is_recorded_as_crashed(solve, jobs):
    cluster, deadly = SimulatedCluster(workers(3)), jobs[37].key

    def outcome(worker, argument):
        reply = cluster.reply(worker, argument)
        return TaskLostError() if reply and not reply.missing and deadly in argument.keys else reply

    cluster.outcome = outcome
    failed = {key: answer.message for key, answer in solve(cluster).items() if answer.status is Status.CRASHED}
    assert failed == {deadly: "its Dask task failed 5 times: its worker died or fell silent"}


def test_a_worker_whose_tasks_all_raise_is_named_and_fails_no_solve(solve):
    cluster = SimulatedCluster(workers(2))
    cluster.outcome = lambda worker, task: ImportError("x") if worker[-1] == "0" else cluster.reply(worker, task)
    assert {answer.status for answer in solve(cluster).values()} == {Status.SOLVED}
    assert cluster.said == ["worker tcp://host0:0 cannot start a solve, so the others are tried: ImportError: x"]


def test_solves_wait_for_a_sound_worker_where_one_can_join(solve):
    cluster = SimulatedCluster(workers(1))
    cluster.is_local = False
    cluster.outcome = lambda worker, task: ImportError("x") if worker[-1] == "0" else cluster.reply(worker, task)
    cluster.fault = lambda: cluster.looks == 100 and cluster.threads.update(workers(2))
    assert {answer.status for answer in solve(cluster).values()} == {Status.SOLVED}
    assert cluster.said[1].startswith("No usable workers")


def test_data_that_cannot_be_delivered_stops_the_sweep(solve):
    cluster = SimulatedCluster(workers(2))
    cluster.outcome = lambda worker, task: cluster.reply(worker, task) if isinstance(task, Batch) else MemoryError()
    with pytest.raises(MarginbenchError, match="no worker can start a solve: MemoryError"):
        solve(cluster)


def test_large_data_goes_to_few_workers_at_a_time_and_to_each_once(solve, plan, monkeypatch):
    monkeypatch.setattr(dispatch, "_DELIVERY_BYTES", 2 * min(map(len, plan.payloads.values())))
    solve(cluster := SimulatedCluster(workers(10)))
    assert cluster.most_delivering <= 2
    assert sum(not isinstance(sent, Batch) for sent in cluster.sent) == sum(map(len, cluster.payloads.values())) > 10


def test_timed_solves_run_one_on_each_host(solve):
    cluster, at_once = SimulatedCluster(workers(6, threads=2, hosts=2)), set()
    cluster.fault = lambda: at_once.add(tuple(sorted(sent.worker[6:11] for sent in cluster.open())))
    solve(cluster, exclusive=True)
    assert ("host0", "host1") in at_once <= {(), ("host0",), ("host1",), ("host0", "host1")}


def test_batches_grow_with_the_cluster_and_learn_from_other_configurations(jobs, times):
    assert [batch_seconds(slots) for slots in (2, 100, 500, 10**5)] == [0.5, 4, 20, 30]
    many = [job for job in jobs if job.data == jobs[0].data]
    backlog = Backlog(many * 100, times(lambda _: 0.001))
    assert len(backlog.take(500).jobs) <= 20
    backlog.observe(many[0], 0.99)
    assert {int(backlog.take(100).deadline) for _ in range(30)} == {2, 3}
    assert backlog.take(2).seconds == 0.5
    assert 10 <= min(counts := {len(backlog.take(500).jobs) for _ in range(50)}) < max(counts) <= 20


def test_the_last_batches_end_together_and_are_few(jobs, times):
    many = [job for job in jobs if job.data == jobs[0].data] * 150
    backlog = Backlog(many, times(lambda _: 1.0))
    backlog.observe(many[0], 1.0)
    ends, batches = [0.0] * 500, 0
    while backlog:
        now = heapq.heappop(ends)
        taken = backlog.take(500, sum(ends) - now * len(ends))
        backlog.put_back(taken.jobs[(started := math.ceil(taken.seconds)) :])
        heapq.heappush(ends, now + started)
        batches += 1
    assert max(ends) <= len(many) / 500 + 2
    assert batches < len(many) / 10


def test_long_solves_come_first_and_a_folds_solves_stay_together(jobs, times):
    def seconds(job):
        return (
            5.0
            if job.data == jobs[0].data and (job.method.settings["c"], job.protocol.settings["seed"]) == (3, 2)
            else 0.01
        )

    backlog = Backlog(jobs, times(lambda configuration: seconds(configuration.job(configuration.folds[0]))))
    for fold in range(10):
        taken = backlog.take(2)
        assert [seconds(job) for job in taken.jobs] == [5.0, *[0.01] * 4]
        assert {job.fold.index for job in taken.jobs} == {fold}


def test_a_time_is_predicted_from_the_most_alike_solves_that_have_ended(plan, times):
    predicted = times(lambda configuration: configuration.label("c"))
    iris, wine = (
        {each.label("c"): each for each in plan.configurations if each.label("dataset") == name}
        for name in ("iris", "wine")
    )

    def job(configuration, fold=0):
        return configuration.job(configuration.folds[fold])

    assert predicted.of_job(job(iris[2])) == 2
    predicted.observe(job(iris[1]), 10)
    assert (predicted.of_job(job(wine[2])), predicted.is_calibrated(job(wine[2]))) == (20, False)
    predicted.observe(job(wine[1]), 3)
    predicted.observe(job(wine[1], fold=1), 5)
    assert [predicted.of_job(job(each, fold=2)) for each in (iris[2], wine[2], wine[1])] == [20, 8, 5]
    assert (predicted.of_configuration(wine[1]), predicted.is_calibrated(job(wine[2]))) == (4, True)


def test_the_time_left_assumes_as_many_solves_at_once_as_so_far(plan, times, monkeypatch):
    now = 100
    monkeypatch.setattr(pace, "time", SimpleNamespace(monotonic=lambda: now))
    run, first = pace.Pace(plan.configurations[:2]), plan.configurations[0]
    run.times = times(lambda _: 1.0)
    assert run.seconds_left() is None
    for fold in first.folds[:4]:  # side by side
        run.times.observe(first.job(fold), 3.0)
        run.observe(first, 3.0)
    assert run.seconds_left() == pytest.approx(16 * 3 / 4)


def test_silence_is_counted_between_listings_and_not_by_any_clock():
    def listing(**last_seen):
        return {name: {"last_seen": seen, "status": "running"} for name, seen in last_seen.items()}

    heartbeats = Heartbeats(scheduler=None)
    assert heartbeats.find_silent(listing(old=900, stuck=1000, sound=1000), 0) == {"old"}
    assert heartbeats.find_silent(listing(old=900, stuck=1000, sound=1000), 3600) == {"old"}  # the driver was suspended
    found = [heartbeats.find_silent(listing(old=900, stuck=1000, sound=1001 + step), 5) for step in range(4)]
    assert found == [{"old"}] * 3 + [{"old", "stuck"}]
    assert heartbeats.find_silent(listing(old=2000, stuck=1000, new=0), 1) == {"stuck"}


def test_a_worker_that_stays_paused_counts_as_silent_until_it_runs_again():
    heartbeats = Heartbeats(scheduler=None)
    found = [
        heartbeats.find_silent({"a": {"last_seen": step, "status": "running" if step == 4 else "paused"}}, 10)
        for step in range(5)
    ]
    assert found == [set(), set(), set(), {"a"}, set()]
