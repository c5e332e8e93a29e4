"""The store and the registry. Takes 3 ranks."""

import os
import sys
import threading
from pathlib import Path

import muster
import numpy as np
from checks import raises, run_checks
from muster import registry, store


def check_values(rank, size):
    key = f"é/{rank}"
    with raises(KeyError, key):
        store.get(key)
    assert not store.contains(key)
    large = bytes(range(256)) * 20_000
    for value, expected in [
        ("é", b"\xc3\xa9"),
        (b"", b""),
        (bytearray(b"a\0b"), b"a\0b"),
        (memoryview(b"abcd")[::2], b"ac"),
        (large, large),
    ]:
        store.set(key, value)
        assert store.get(key) == expected and type(store.get(key)) is bytes
    assert store.contains(key)
    with raises(muster.AlreadyExistsError):
        store.create(key, "again")
    muster.barrier()
    assert store.list("é/") == ["é/0", "é/1", "é/2"]
    muster.barrier()
    if rank == 0:
        assert (store.delete(key), store.delete(key)) == (True, False)
        assert store.delete_prefix("é/") == 2
        assert store.list() == []


def check_bad_arguments(rank, size):
    with raises(ValueError, "NUL"):
        store.set("a\0b", "")
    with raises(TypeError, "bytes or a str"):
        store.set("a", 1)
    with raises(ValueError, "lifetime is 'ever'"):
        store.set("a", "", lifetime="ever")
    with raises(ValueError, "amount is"):
        store.add("a", 2**63)
    with raises(TimeoutError, "never"):
        store.get("never", timeout=0.05)
    with raises(KeyError):
        store.get("never", wait=False, timeout=30)


def check_a_pull_before_the_push(rank, size):
    if rank == 0:
        store.barrier("pulling")
        store.create("k", "v")
    else:
        threading.Thread(target=store.barrier, args=["pulling"]).start()
    assert store.wait("k") == store.get("k") == b"v"


def check_add_and_compare(rank, size):
    assert [store.add(f"n{rank}", amount) for amount in (1, 1, 5)] == [1, 2, 7]
    assert muster.all_reduce(int(store.compare_and_set("first", None, str(rank)))) == 1
    assert not store.compare_and_set(f"n{rank}", "6", "x")
    assert store.compare_and_set(f"n{rank}", "7", b"")
    assert not store.compare_and_set(f"n{rank}", None, "x")
    assert store.compare_and_set(f"n{rank}", b"", "x")


def check_a_barrier_counts_ranks(rank, size):
    if rank == 0:
        failures = []

        def arrive():
            try:
                store.barrier("twice", 2, timeout=0.3)
            except muster.Error as error:
                failures.append(error)

        other = threading.Thread(target=arrive)
        other.start()
        arrive()
        other.join()
        assert len(failures) == 2
    else:
        store.barrier("two", 2)


def check_locks(rank, size):
    for _ in range(10):
        with store.lock("file"), open("counter", "a+") as counter:
            counter.seek(0)
            counter.write(f"{len(counter.readlines())}\n")
    muster.barrier()
    assert Path("counter").read_text().split() == list(map(str, range(10 * size)))
    with raises(ZeroDivisionError), store.lock("file"):
        raise ZeroDivisionError
    muster.barrier()
    with store.try_lock("file") as taken:
        assert muster.all_reduce(int(taken)) == 1
        if not taken:
            with raises(TimeoutError), store.lock("file", timeout=0.05):
                pass
        muster.barrier()
    with store.lock("file"):
        pass


def check_once(rank, size):
    with store.once("work") as chosen:
        if chosen:
            store.add("done")
    assert store.get("done") == b"1"
    assert muster.all_reduce(int(chosen)) == 1

    try:
        with store.once("fails at first") as chosen:
            if chosen and store.add("attempts") == 1:
                raise ZeroDivisionError
    except ZeroDivisionError:
        pass
    muster.barrier()
    assert store.get("attempts") == b"2"


def check_entries_from_before_init(rank, size):
    assert registry.get("early", "a", wait=True) == 2
    assert registry.get("early", "list", wait=True) == [1]


def check_the_registry(rank, size):
    registry.register("models", f"m{rank}", {"weights": np.full(20_000, rank)})
    muster.barrier()
    models = registry.all("models")
    assert list(models) == registry.names("models") == ["m0", "m1", "m2"]
    assert [model["weights"][-1] for model in models.values()] == [0, 1, 2]
    assert registry.get("models", "m0") is not registry.get("models", "m0")
    assert not registry.contains("others", "m0") and not store.contains("m0")
    with raises(muster.AlreadyExistsError):
        registry.register("models", "m0", None, overwrite=False)
    with raises(ValueError, "Cannot pickle 'lock'"):
        registry.register("models", "lock", threading.Lock())
    muster.barrier()
    if rank == 0:
        assert registry.unregister("models", "m1") and not registry.unregister("models", "m1")
        with raises(KeyError, "m1"):
            registry.get("models", "m1")
        assert registry.unregister_all("models") == 2
        assert registry.all("models") == {}


def check_closures(rank, size):
    if rank == 1:
        registry.register("functions", "scale", lambda x: x * (rank + 1))
    assert registry.get("functions", "scale", timeout=30)(10) == 20
    assert "cloudpickle" in sys.modules


def register_before_init():
    registry.register("early", "a", 1)
    registry.register("early", "a", 2)
    items = [1]
    registry.register("early", "list", items)
    items.append(2)
    assert registry.all("early") == {"a": 2, "list": [1]}
    with raises(KeyError):
        registry.get("early", "b")


if os.environ["RANK"] == "2":
    register_before_init()
run_checks()
