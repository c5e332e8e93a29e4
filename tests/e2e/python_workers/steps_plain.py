"""muster.steps on Python's and NumPy's values, in one process."""

import array
import datetime
import fractions
import gc
import math
import os
import random
import time
from collections import Counter, OrderedDict, defaultdict, deque
from pathlib import Path
from types import SimpleNamespace

import muster
import numpy as np
from checks import raises
from round_trips import headers, restore, run_checks, save


class Box:
    def __init__(self, contents=None):
        self.contents = contents

    def state_dict(self):
        return self.contents

    def load_state_dict(self, contents):
        self.contents = contents


def check_values_keep_their_types_without_pickle():
    values = [
        *(None, True, 2**80, -0.0, math.inf, math.nan, "\udc80é", b"", b"\0\xff", bytearray(b"a")),
        *((1, (2, [3])), {1: "a", "1": b"b", (2, 3): None}, {"dict": {"tuple": []}}, {4}),
        *(frozenset({5}), deque([1], 3), OrderedDict(b=1, a=2), Counter("aab")),
        *(array.array("d", [1.5]), np.float32(0.1), np.float64(2), np.str_("x"), np.bool_(True)),
        {"a/b": np.ones(1), "a": {"b": np.zeros(1)}},
    ]
    folder = save({"box": Box(values), "__metadata__": np.ones(2)})
    restored = restore({"box": Box(), "__metadata__": np.ones(2)}, folder)
    assert repr(restored["box"].contents) == repr(values)
    assert not any(b'"pickle"' in path.read_bytes() for path in Path(folder).glob("step-*/*"))


def check_other_values_are_pickled():
    values = [fractions.Fraction(1, 3), np.array([{}, 1]), np.ma.array([1, 2], mask=[0, 1])]
    assert repr(restore({"box": Box()}, save({"box": Box(values)}))["box"].contents) == repr(values)
    with raises(muster.InvalidArgumentError, "box/hook in state is of type function"):
        save({"box": Box({"hook": lambda: 0})})
    endless = []
    endless.append(endless)
    with raises(muster.InvalidArgumentError, "contains itself"):
        save({"endless": endless})


def check_arrays():
    grid = np.arange(24).reshape(4, 6)
    saved = {
        "strided": grid[::2, ::-3],
        "fortran": np.asfortranarray(grid, np.float16),
        "scalar": np.array(3.5),
        "empty": np.zeros((0, 3)),
        "odd": np.array([True, False, True]),
        "complex": np.array([1 + 2j]),
        "swapped": grid.astype(">i4"),
        "text": np.array(["ab", "cde"]),
        "dates": np.array(["2020-01-01"], "datetime64[D]"),
        "records": np.array([(1, 2.5)], [("a", "u1"), ("b", "f8")]),
        "large": np.arange(100_000.0),
    }
    folder = save(saved)
    live = {name: np.zeros_like(value) for name, value in saved.items()}
    live["strided"] = np.zeros((4, 2), grid.dtype)[::2]
    restore(dict(live), folder)
    for result in (live, muster.load(folder)):
        for name, value in saved.items():
            assert result[name].dtype == value.dtype and np.array_equal(result[name], value), name
    assert ["large"] in map(list, headers(folder))


def check_containers_are_filled_in_place():
    def make():
        inner = {"sum": np.zeros(2), "box": Box(), "gone": 1, "grows": np.zeros(0), "best": None}
        return {
            "inner": inner,
            "log": [],
            "recent": deque(maxlen=2),
            "counts": defaultdict(lambda: 7),
        }

    state = make()
    state["inner"]["sum"] += 3
    state["inner"]["box"].contents = 4
    state["inner"].update(grows=np.ones(3), best={"weights": np.ones(1)}, added=5)
    del state["inner"]["gone"]
    state["log"] += [1.5, {"loss": 2}]
    state["recent"] += [1, 2, 3]
    state["counts"]["a"] += 1
    live = make()
    total, box = live["inner"]["sum"], live["inner"]["box"]
    restore(dict(live), save(state))
    assert total.tolist() == [3, 3] and box.contents == 4
    assert live["inner"].pop("box") is box and state["inner"].pop("box")
    assert live["counts"] == {"a": 8} and live.pop("counts")["b"] == 7 and state.pop("counts")
    assert repr(live) == repr(state)


def check_an_array_that_was_replaced_is_not_overwritten():
    folder = save({"best": {"weights": np.full(2, 1.0)}, "weights": np.full(2, 2.0)})
    weights = np.zeros(2)
    live = restore({"best": {"weights": weights[:]}, "weights": weights}, folder)
    assert weights.tolist() == [2, 2] and live["best"]["weights"].tolist() == [1, 1]


def check_random_streams_continue_whatever_is_drawn_before_the_first_step():
    def run(total, folder, seed):
        random.seed(seed), np.random.seed(seed)
        own = [random.Random(seed), np.random.default_rng(seed), np.random.RandomState(seed)]
        loop = muster.steps(total, {"own": own}, folder)
        sources = [random, np.random, *own]
        for source in sources:
            source.random()
        return [[source.random() for source in sources] for _ in loop]

    assert run(2, "streams", 1) + run(5, "streams", 2) == run(5, "undisturbed", 1)


def check_a_changed_state_is_refused_untouched():
    folder = save({"first": np.ones(1), "x": np.ones((2, 3)), "nested": {"box": Box(1)}})
    for change, message in [
        ({"x": np.ones((3, 2))}, r"x was float64 of shape \(2, 3\), and is now .*\(3, 2\).*folder"),
        ({"x": np.ones((2, 3), "f4")}, "x was float64 .* now float32"),
        ({"x": Box()}, "x was of type ndarray, and is now of type Box"),
        ({"y": []}, "state now also has 'y'"),
        ({"nested": {}}, "nested/box was an object with a state_dict, and is now missing"),
        ({"nested": {"box": Box(), "new": np.ones(1)}}, "nested/new is new"),
    ]:
        state = {"first": np.zeros(1), "x": np.zeros((2, 3)), "nested": {"box": Box()}, **change}
        with raises(muster.InvalidStateError, message):
            muster.steps(1, state, folder)
        assert state["first"] == 0


def check_bad_arguments():
    frozen = np.ones(1)
    frozen.flags.writeable = False
    for change, message in [
        ({"total": -1}, "total is -1"),
        ({"total": 1e4}, "total must be an integer"),
        ({"state": Box()}, "state must be a dict"),
        ({"state": {1: []}}, "Each key of state must be a str"),
        ({"state": {"epoch": 0}}, r"state\['epoch'\] is of type int.*Keep it in a dict"),
        ({"state": {"pair": (Box(), 0)}}, r"state\['pair'\]\[1\] is of type int"),
        ({"state": {"x": frozen}}, "read-only"),
        ({"state": {"x": Box}}, "Pass an instance"),
        ({"state": {"x": SimpleNamespace()}}, r"pass vars\(\)"),
        ({"folder": None}, "folder must be a path"),
        ({"folder": ""}, "must be the path of a folder"),
        ({"folder": "s3://bucket"}, "only file systems"),
        ({"every": 0}, "every is 0"),
        ({"keep": 0}, "keep is 0"),
        ({"checkpoint_interval": "5m"}, "checkpoint_interval must be a number of seconds"),
        ({"timeout": datetime.timedelta(-1)}, "timeout is -1 day"),
    ]:
        with raises(muster.InvalidArgumentError, message):
            muster.steps(**{"total": 1, "state": {}, "folder": "unused", **change})


def check_every_way_out_frees_the_loop():
    # Each muster.steps would fail if the loop before it were still open.
    gc.disable()
    loop = muster.steps(5, {}, "left")
    for _ in loop:
        break
    with raises(muster.InvalidStateError, "only once"):
        iter(loop)
    with raises(ZeroDivisionError):
        for step in muster.steps(5, {}, "failed"):
            print(1 / step)
    muster.steps(5, {}, "dropped")
    iter(muster.steps(5, {}, "dropped"))
    assert list(muster.steps(0, {}, "none")) == []
    gc.enable()


def check_a_forked_child_leaves_the_loop_alone():
    steps = iter(muster.steps(3, {}, "forked"))
    next(steps)
    if (child := os.fork()) == 0:
        steps.close()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0 and list(steps) == [1, 2]


def check_an_ordinary_step_takes_microseconds():
    times = [time.perf_counter() for _ in muster.steps(20_000, {}, "fast", every=10**6)]
    assert np.median(np.diff(times)) < 200e-6


def check_load():
    state = {"counts": {"steps": 0}}
    for _ in muster.steps(3, state, "loaded"):
        state["counts"]["steps"] += 1
    for path in ("loaded", Path("loaded/step-00000003")):
        checkpoint = muster.load(path)
        assert (checkpoint, checkpoint.step, checkpoint.world_size) == (state, 3, 1)
    with raises(muster.InvalidArgumentError, "rank is 1, but must be from 0 to 0"):
        muster.load("loaded", rank=1)
    with raises(muster.Error, "absent"):
        muster.load("absent")


def check_a_newer_format_is_refused():
    muster._steps.files.VERSION += 1
    folder = save({})
    muster._steps.files.VERSION -= 1
    with raises(muster.InvalidStateError, "has format 2.*Upgrade muster"):
        muster.steps(1, {}, folder)


run_checks()
