"""After a restart, each call of `xgbjob_script.train` gives what `xgboost.train` gives with no fault.

These need only the script's own libraries, so they also run on Python 3.9 and XGBoost 2.1.
"""

import collections
import importlib
import random
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import xgboost
from xgboost.callback import EarlyStopping, LearningRateScheduler, TrainingCallback

MODULES = Path(__file__).parents[2] / "worker/xgbjob_worker/kinds/script/python-path"
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 4)).astype("float32")
Y = X[:, 0] + RANDOM.normal(size=300)
PARAMS = {"nthread": 1, "max_depth": 3, "eta": 0.5}
SAVES_RANDOM_STATE = "rng_state" in xgboost.train({}, xgboost.DMatrix(X, Y), 1).save_config()


class Lost(Exception):
    pass


class PodLost(TrainingCallback):
    """Stands for the loss of the pod, once the checkpoint of that many rounds is saved."""

    def __init__(self, rounds):
        self.rounds = rounds

    def after_iteration(self, model, epoch, evals_log):
        if epoch + 1 == self.rounds:
            raise Lost
        return False


class Job:
    """A script's folders, as its agent lays them out."""

    def __init__(self, folder, monkeypatch, capsys):
        self.checkpoints, self._rpc_folder, self._capsys = (
            folder / "checkpoints",
            folder / "xgbjob/desk",
            capsys,
        )
        self._rpc_folder.mkdir(parents=True)
        monkeypatch.syspath_prepend(MODULES)
        monkeypatch.setenv("XGBJOB_CHECKPOINT_DIR", str(self.checkpoints))
        monkeypatch.setenv("XGBJOB_DESK", str(self._rpc_folder))
        self.train = importlib.import_module("xgbjob_script").train

    def restart(self):
        shutil.rmtree(self._rpc_folder)
        self._rpc_folder.mkdir()
        self._capsys.readouterr()

    def lose(self, rounds, callbacks=(), **arguments):
        with pytest.raises(Lost):
            self.train(callbacks=[PodLost(rounds), *callbacks], **arguments)

    def resume(self, **arguments):
        """The model, and the round at which the call began."""
        self._capsys.readouterr()
        booster = self.train(**arguments)
        self.printed = self._capsys.readouterr().out
        return booster.save_raw(), int(re.search(r"Round (\d+) of", self.printed)[1])


@pytest.fixture
def job(tmp_path, monkeypatch, capsys):
    return Job(tmp_path, monkeypatch, capsys)


def call(rounds=8, x=X[:200], y=Y[:200], kind=xgboost.DMatrix, weight=None, params=(), **more):
    rows = kind(x, y, weight=weight)
    return {"params": PARAMS | dict(params), "dtrain": rows, "num_boost_round": rounds} | more


def validated(rounds=40, **more):
    return call(rounds, evals=[(xgboost.DMatrix(X[200:], Y[200:]), "held")], **more)


def plain(arguments):
    return xgboost.train(**arguments, verbose_eval=False).save_raw()


def initial(rounds=3):
    return xgboost.train(PARAMS | {"eta": 0.05}, xgboost.DMatrix(X, Y), rounds)


def weighted_error(weight):
    return lambda margins, rows: (weight * (margins - rows.get_label()), np.ones_like(margins))


class Decay(TrainingCallback):
    """Lowers the learning rate after a round that did not improve, and stops at the fourth."""

    def __init__(self, factor):
        self.factor, self.rate, self.best, self.bad = factor, 0.5, (np.inf, -1), collections.deque(maxlen=4)

    def after_iteration(self, model, epoch, evals_log):
        if (score := np.float32(evals_log["held"]["rmse"][-1])) >= self.best[0]:
            self.rate *= self.factor
            self.bad.append(epoch)
            model.set_param("eta", self.rate)
        self.best = min(self.best, (score, epoch))
        return len(self.bad) == 4


STOPPING = {
    "argument": lambda: validated(early_stopping_rounds=4),
    "save_best": lambda: validated(callbacks=[EarlyStopping(rounds=4, save_best=True, min_delta=1e-3)]),
    "initial model": lambda: validated(early_stopping_rounds=4, xgb_model=initial()),
    "initial bytes": lambda: validated(
        callbacks=[EarlyStopping(rounds=4, save_best=True)], xgb_model=initial().save_raw()
    ),
    "own callback": lambda: validated(callbacks=[Decay(0.9)]),
    "schedule": lambda: validated(
        callbacks=[LearningRateScheduler(lambda epoch: 0.6 * 0.9**epoch)],
        early_stopping_rounds=3,
        xgb_model=initial(),
    ),
    "own metric": lambda: validated(
        early_stopping_rounds=3,
        maximize=True,
        obj=weighted_error(1),
        custom_metric=lambda margins, rows: ("fit", -float(np.abs(margins - rows.get_label()).mean())),
    ),
}


@pytest.mark.parametrize("make", STOPPING.values(), ids=list(STOPPING))
def test_a_lost_pod_in_every_round_changes_neither_early_stopping_nor_the_history(job, make):
    history = {}
    expected = plain(make() | {"evals_result": history})
    rounds = len(history["held"]["rmse"])
    assert 4 < rounds < 40
    for lost_at in range(1, rounds + 1):
        job.lose(lost_at, **make(), evals_result={})
        job.restart()
    for _ in range(2):  # The second time, it had stopped and returned.
        assert job.resume(**make(), evals_result=(resumed := {})) == (expected, rounds)
        assert resumed == history
        assert f"[{rounds - 1}]\theld-rmse:" in job.printed
        job.restart()


class Thin(TrainingCallback):
    def before_iteration(self, model, epoch, evals_log):
        if epoch == 1:
            model.set_param("colsample_bynode", 0.5)


def ranking():
    rows = xgboost.DMatrix(X, np.digitize(Y, [0, 1]), qid=np.arange(300) // 30)
    return call(params={"objective": "rank:ndcg", "lambdarank_pair_method": "mean"}) | {"dtrain": rows}


RANDOMISED = {
    "rows": lambda: call(params={"subsample": 0.6, "seed": 7}),
    "columns": lambda: call(params={"colsample_bytree": 0.7, "colsample_bynode": 0.7}),
    "approx": lambda: call(params={"subsample": 0.6, "tree_method": "approx"}),
    "dropout": lambda: call(params={"booster": "dart", "rate_drop": 0.3, "verbosity": 0}),
    "pairs": ranking,
    "set later": lambda: call(callbacks=[Thin()]),
}


@pytest.mark.parametrize("make", RANDOMISED.values(), ids=list(RANDOMISED))
def test_random_draws_are_those_of_an_unbroken_run(job, make):
    expected, _ = job.resume(**make())
    assert expected == plain(make()) or not SAVES_RANDOM_STATE
    shutil.rmtree(job.checkpoints)
    job.restart()
    job.lose(3, **make())
    job.restart()
    assert job.resume(**make()) == (expected, 3)


def test_a_sampled_model_depends_on_its_seed_and_begins_at_the_intercept(job):
    first, second = (job.train(**call(1, params={"subsample": 0.6, "seed": seed})) for seed in (1, 2))
    assert first.get_dump() != second.get_dump()
    intercept = re.search(r'"base_score":"\[?([^]"]+)', first.save_config())[1]
    assert float(intercept) == pytest.approx(Y[:200].mean(), abs=0.1)


def test_a_checkpoint_without_its_random_state_is_not_taken_up(job):
    job.checkpoints.mkdir()
    (job.checkpoints / "xgboost-checkpoint.4").write_bytes(plain(call(5, params={"subsample": 0.6})))
    assert job.resume(**call(params={"subsample": 0.6}))[1] == 0


def changed_cell(kind):
    x = X[:200].copy()
    x[[0, 1], 0] = x[[1, 0], 0]
    return call(x=x, kind=kind)


CALLS = [
    call,
    lambda: call(rounds=4),
    lambda: call(rounds=12),
    lambda: call(params={"max_depth": 2}),
    lambda: call(x=X[100:], y=Y[100:]),
    lambda: call(y=Y[:200][::-1]),
    lambda: call(weight=np.arange(200) % 3),
    lambda: changed_cell(xgboost.DMatrix),
    lambda: call(kind=xgboost.QuantileDMatrix),
    lambda: changed_cell(xgboost.QuantileDMatrix),
    lambda: call(xgb_model=initial(2)),
    lambda: call(xgb_model=initial(3)),
    lambda: call(obj=weighted_error(0.5)),
    lambda: call(obj=weighted_error(0.7)),
    lambda: call(callbacks=[LearningRateScheduler([0.5] * 2 + [0.1] * 6)]),
    lambda: call(callbacks=[LearningRateScheduler([0.5] * 2 + [0.2] * 6)]),
    lambda: validated(callbacks=[Decay(0.9)]),
    lambda: validated(callbacks=[Decay(0.1)]),
    lambda: validated(early_stopping_rounds=2),
    lambda: validated(early_stopping_rounds=5),
]


def test_calls_in_any_order_resume_their_own_checkpoints(job):
    """As programs in parallel do, or a script that skips what it has finished."""
    order = random.Random(0)
    lost_at = {make: order.randint(3, 4) for make in CALLS}
    for make in order.sample(CALLS, len(CALLS)):
        job.lose(lost_at[make], **make())
    job.restart()
    for make in order.sample(CALLS, len(CALLS)):
        assert job.resume(**make()) == (plain(make()), lost_at[make])


def test_calls_that_look_alike_are_told_apart_by_their_order(job):
    def make(seed):
        noise = np.random.default_rng(seed)  # A library's object is not looked into.
        return call(obj=lambda margins, rows: (margins - noise.normal(size=200), np.ones_like(margins)))

    models = [job.resume(**make(seed)) for seed in range(12)]
    assert models == [(plain(make(seed)), 0) for seed in range(12)]
    job.restart()
    assert [job.resume(**make(seed)) for seed in range(12)] == [(model, 8) for model, _ in models]


@pytest.mark.parametrize("kind", [xgboost.DMatrix, xgboost.QuantileDMatrix])
def test_a_matrix_too_large_to_copy_is_told_from_another(job, monkeypatch, kind):
    monkeypatch.setattr("xgbjob_script.calls.MAX_COPIED_CELLS", 300)
    job.lose(3, **call(kind=kind))
    job.restart()
    (x := X[:200].copy())[199, 3] += 0.25
    assert job.resume(**call(x=x, kind=kind))[1] == 0
    assert "Starting afresh: xgboost-checkpoint.2 is of a call with other rows" in job.printed
    assert job.resume(**call(kind=kind))[1] == 3


def test_a_large_quantile_matrix_is_told_from_one_with_a_shuffled_column(job, monkeypatch):
    """Both have the same labels and bins."""
    monkeypatch.setattr("xgbjob_script.calls.MAX_COPIED_CELLS", 300)
    job.lose(3, **call(kind=xgboost.QuantileDMatrix))
    job.restart()
    (x := X[:200].copy())[:, 0] = X[:200, 0][::-1]
    shuffled = call(x=x, kind=xgboost.QuantileDMatrix)
    assert job.resume(**shuffled) == (plain(shuffled), 0)
    job.restart()
    assert job.resume(**shuffled) == (plain(shuffled), 8)


@pytest.mark.parametrize(("rounds", "began"), [(10, 10), (3, 0)])
def test_no_call_gets_more_rounds_than_it_asks_for(job, rounds, began):
    job.train(**call(12))
    job.restart()
    assert job.resume(**call(rounds)) == (plain(call(rounds)), began)


def test_threads_do_not_count_as_parameters(job):
    job.lose(3, **call())
    job.restart()
    assert job.resume(**call(params={"nthread": 2, "verbosity": 0})) == (plain(call()), 3)


def test_a_callback_that_only_watches_gets_its_state_back_whatever_it_began_with(job):
    class Collect(TrainingCallback):
        def __init__(self, epochs, run):
            self.epochs, self.run = epochs, run

        def after_iteration(self, model, epoch, evals_log):
            self.epochs.append(epoch)

    for rounds in (1, 4):
        job.lose(rounds, **call(callbacks=[Collect([], rounds)]))
        job.restart()
    collector = Collect(epochs := [], "last")
    assert job.resume(**call(callbacks=[collector]))[1] == 4
    assert (epochs, collector.run) == (list(range(8)), "last")


def test_a_callback_that_stopped_for_a_signal_does_not_stop_the_restart(job):
    signals = random.Random(0)  # Stands for the outside world.

    class Preempted(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            return epoch == 2 and signals.pending

    signals.pending = True
    assert job.train(**call(callbacks=[Preempted()])).num_boosted_rounds() == 3
    job.restart()
    signals.pending = False
    assert job.resume(**call(callbacks=[Preempted()])) == (plain(call()), 3)


def test_a_state_that_no_checkpoint_can_hold_is_trained_again(job):
    class Second(TrainingCallback):
        def after_iteration(self, model, epoch, evals_log):
            if epoch == 1:
                self.kept = model.copy()

        def after_training(self, model):
            return self.kept

    job.lose(5, **call(callbacks=[Second()]))
    job.restart()
    assert job.resume(**call(callbacks=[Second()]))[0] == plain(call(2))
    assert "none can hold Second.kept" in job.printed


def test_workers_that_train_alone_keep_apart(job, monkeypatch):
    for rank in (1, 0, 2):
        monkeypatch.setenv("XGBJOB_PROCESS", str(rank))
        job.lose(2 + rank, **call())
        job.restart()  # Each pod has claims of its own.
    for rank in (2, 1, 0):
        monkeypatch.setenv("XGBJOB_PROCESS", str(rank))
        assert job.resume(**call())[1] == 2 + rank


@pytest.mark.parametrize(
    ("make", "began"),
    [
        (call, 5),
        (lambda: call(params={"max_depth": 2}), 0),
        (lambda: call(x=X[100:], y=Y[100:]), 0),
        (lambda: call(x=X[:200, :3]), 0),
        (lambda: call(rounds=4), 0),
        (lambda: validated(early_stopping_rounds=2), 0),
    ],
)
def test_a_checkpoint_that_names_no_call_must_begin_as_this_one_does(job, make, began):
    (job.checkpoints / "call-2").mkdir(parents=True)
    (job.checkpoints / "call-2/xgboost-checkpoint.4").write_bytes(plain(call(5)))
    assert job.resume(**make()) == (plain(make()), began)
