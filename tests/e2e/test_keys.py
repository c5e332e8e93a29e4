"""The job's store, through `muster kv`. test_store_library.py has the library's side."""

import contextlib
import os
import random
import re
import select
import signal
import socket
import threading
from pathlib import Path

import pytest
from harness import run, start, wait_until
from jobs import Job, sh

PRELUDE = """
set -eu
kv() { "$MUSTER" kv "$@"; }
same() { [ "$1" = "$2" ] || { echo "got '$1', not '$2'" >&2; exit 99; }; }
# exits STATUS TEXT ARGUMENTS...: kv must end so, and say TEXT.
exits() {
  want=$1 text=$2; shift 2
  said=$(kv "$@" 2>&1) && got=0 || got=$?
  case $got:$said in $want:*"$text"*) ;; *) echo "kv $*: $got: $said" >&2; exit 99;; esac
}
await() { until [ -e "$1" ]; do sleep 0.01; done; }
"""


def script(muster, code):
    return sh(f"MUSTER={muster}\n{PRELUDE}{code}")


@pytest.fixture
def workers(muster):
    """Runs shell code as the workers of one node."""

    def run_workers(count, code, *flags, **options):
        launcher = (muster, "run", "--standalone", f"--nproc-per-node={count}", "--no-python")
        return run(*launcher, *flags, *script(muster, code), **options)

    return run_workers


@pytest.fixture
def nodes(muster, network):
    """Starts shell code as two workers on each of some hosts. The master is on n1."""

    def start_nodes(count, code, *flags, **conf):
        conf = {"keep_alive_interval": None, "keep_alive_max_attempt": None, **conf}
        flags = flags or (f"--nnodes={count}",)
        command = script(muster, "host=$(cat /proc/sys/kernel/hostname)\n" + code)
        job = Job(muster, network, count, "--nproc-per-node=2", *flags, command=command, **conf)
        job.start(*job.hosts)
        return job

    return start_nodes


def test_operations_on_keys(workers):
    workers(
        1,
        """
        exits 1 "There is no key 'k'" get k
        kv create k one
        exits 1 "exists already" create k two
        exits 1 "" cas k two three
        exits 1 "" cas missing "" three
        kv cas k one two
        same "$(kv get k)" two
        same "$(kv add n; kv add n 1; kv add n 5; kv add n -9)" "$(printf '1\\n2\\n7\\n-2')"
        exits 2 "no whole number" add k
        kv set n 9223372036854775807
        exits 2 "does not fit" add n
        kv set -- --odd --value
        same "$(kv get -- --odd)" --value
        kv set --category c k clé
        same "$(kv get k --category=c)" clé
        kv set ké ""
        same "$(kv list k | xargs)" "k ké"
        kv delete k
        kv delete k
        kv delete --prefix ""
        same "$(kv list)$(kv list --category c)" k
        exits 2 "must be UTF-8" set "$(printf '\\377')" v
        exits 2 "cannot be empty" get ""
        exits 2 "at most 1024 bytes" get "$(printf %01025d 0)"
        exits 124 "No rank set the key 'never' within 0.05s" get --wait --timeout 50ms never
        kv get --category c k >/dev/full && exit 99 || same $? 74
        """,
    )


def test_values_pass_byte_for_byte(workers):
    sizes = [0, 1, 1024, 1025, 1 << 18, (1 << 20) + 1]
    for size in sizes:
        Path(f"in.{size}").write_bytes(random.randbytes(size))
    workers(
        2,
        """
        for file in in.*; do
          if [ $RANK = 0 ]; then kv get --wait $file >out.$file; else kv set $file <$file; fi
        done
        """,
    )
    for size in sizes:
        assert Path(f"out.in.{size}").read_bytes() == Path(f"in.{size}").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("", 2, "no operation given"),
        ("gte k", 2, "Did you mean get?"),
        ("get --wiat k", 2, "Did you mean --wait?"),
        ("set --wait k v", 2, "--wait does not apply to set"),
        ("get", 2, "usage: muster kv get [flags] NAME"),
        ("once name", 2, "NAME COMMAND..."),
        ("get k --timeout", 2, "--timeout needs a value"),
        ("get k --timeout soon", 2, "--timeout is 'soon'"),
        ("add n 1.5", 2, "AMOUNT is '1.5'"),
        ("barrier b --ranks 0", 2, "--ranks is '0'"),
        ("get k", 69, "in no job"),
        ("lock --help", 0, "Exit status:"),
    ],
)
def test_usage(muster, arguments, status, message):
    done = run(muster, "kv", *arguments.split(), status=status)
    assert message in done.stderr + done.stdout


def test_guarantee_2_only_keys_of_the_job_survive_a_restart(workers):
    workers(
        2,
        """
        kv once --job setup sh -c 'echo job >>log'
        kv once each sh -c 'echo generation >>log'
        if [ $MUSTER_GENERATION = 2 ]; then
          same "$(kv list | xargs)" "kept last-words"
          kv lock --timeout 20 held true
        elif [ $RANK = 0 ]; then
          kv set brief 1
          kv set --job kept 1
          await holding
          exit 1
        else
          trap 'exits 69 "job has failed" barrier b; kv set --job last-words 1; exit 0' TERM
          kv lock held sh -c 'touch holding; exec sleep 99' &
          wait
        fi
        """,
        "--max-restarts=1",
    )
    assert Path("log").read_text().split() == ["job", "generation", "generation"]


def test_jobs_do_not_see_each_other(muster, workers):
    inner = " ".join(script(muster, 'exits 1 "There is no" get k'))
    workers(1, f'kv set --job k v; "$MUSTER" run --standalone --no-python {inner}; kv get k')


def test_locks_once_and_barriers_across_nodes(nodes):
    Path("count").write_text("0")
    nodes(
        2,
        """
        for i in 1 2 3 4 5; do
          kv lock count sh -c 'n=$(cat count); : >count; sleep 0.01; echo $((n + 1)) >count'
          kv barrier step
          same $(kv lock count cat count) $((4 * i))
          kv barrier step
        done
        kv once work sh -c 'echo try >>tries; [ $(wc -l <tries) = 3 ] || exit 5' &&
          echo 0 >>ends || echo $? >>ends
        """,
    ).wait(0)
    assert len(Path("tries").read_text().split()) == 3
    assert sorted(Path("ends").read_text().split()) == ["0", "0", "5", "5"]


@pytest.mark.parametrize("operation", ["lock", "once"])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_holder_is_named_and_its_death_hands_over(nodes, operation, number):
    job = nodes(
        2,
        f"""
        if [ $host$LOCAL_RANK = n20 ]; then
          kv {operation} it sh -c 'echo holder $PPID $$; touch holding; exec sleep 99' || true
        elif [ $host$LOCAL_RANK = n10 ]; then
          await holding
          kv {operation} --timeout 0.1 it false || same $? 124
          kv {operation} it touch handed-over
        fi
        await done
        """,
    )
    holder, command = job.nodes["n2"].wait_for_output(r"^holder (\d+) (\d+)$").groups()
    job.nodes["n1"].wait_for_output(rf"'it' is still .* by rank \d on n2 \(pid {holder}\)")
    assert not Path("handed-over").exists()
    os.kill(int(holder), number)
    wait_until(Path("handed-over").exists, "the next caller's turn")
    wait_until(lambda: not Path(f"/proc/{command}").exists(), "the end of the holder's command")
    job.finish()


def test_a_barrier_names_absent_ranks_and_those_that_ended(workers):
    workers(
        3,
        """
        kv barrier --ranks 1 alone
        exits 2 "the job has 3" barrier --ranks 4 many
        exits 127 "cannot run nosuchprogram" lock l nosuchprogram
        if [ $RANK = 0 ]; then
          exits 124 "Absent: ranks 1-2 on testhost" barrier --timeout 0.1 b
          touch timed-out
          exits 69 "on testhost ended without" barrier b
        else
          await timed-out
        fi
        """,
    )


def link_bytes(host):
    """All that has passed through the host's interface."""
    counters = re.search(r"eth0:(.*)", host.run("cat", "/proc/net/dev").stdout)[1].split()
    return int(counters[0]) + int(counters[8])


def test_a_value_crosses_the_network_once_per_node_and_is_never_stale(nodes):
    size = 16 << 20
    for name in ("first", "second"):
        Path(name).write_bytes(random.randbytes(size))
    job = nodes(
        3,
        """
        for version in first second; do
          if [ $host$LOCAL_RANK = n20 ]; then kv set k <$version; fi
          kv barrier written
          kv get k | cmp - $version
          kv lock in-turn "$MUSTER" kv get k | cmp - $version
          kv barrier read
        done
        """,
    )
    job.wait(0)
    for name in ("n2", "n3"):
        assert 2 * size < link_bytes(job.hosts[name]) < 2.2 * size


class FlakyProxy:
    """Leads to a port, but soon breaks each connection and loses what it had read."""

    def __init__(self, port):
        self.breaks = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._serve, args=[port], daemon=True).start()

    def _serve(self, port):
        chance = random.Random(0)
        while True:
            with (
                self._listener.accept()[0] as near,
                contextlib.suppress(OSError),
                socket.create_connection(("127.0.0.1", port)) as far,
            ):
                self._carry({near: far, far: near}, reads=chance.randrange(15, 60))

    def _carry(self, peers, reads):
        for end in peers:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for left in reversed(range(reads)):
            source = select.select(peers, [], [])[0][0]
            if not (data := source.recv(1 << 16)):
                return
            if left:
                peers[source].sendall(data)
        self.breaks += 1


def test_requests_act_once_over_broken_connections(muster):
    Path("value").write_bytes(random.randbytes(3 << 20))
    command = script(
        muster,
        """
        if [ $GROUP_RANK = 1 ]; then
          for i in $(seq 25); do
            kv add n >>sums
            kv create own.$RANK.$i 0
            kv cas own.$RANK.$i 0 1
            kv lock l sh -c 'mkdir inside && rmdir inside'
            kv once $i sh -c 'echo >>once'
          done
          kv create from.$RANK <value
        else
          kv set from.$RANK <value
        fi
        kv get --wait from.$(((RANK + 2) % 4)) | cmp - value
        kv barrier end
        """,
    )
    proxy = FlakyProxy(29500)
    launcher = (muster, "run", "--nnodes=2", "--nproc-per-node=2", "--no-python")
    both = [
        start(*launcher, f"--node-rank={rank}", f"--master-port={port}", *command)
        for rank, port in enumerate([29500, proxy.port])
    ]
    assert [node.wait() for node in both] == [0, 0]
    assert sorted(map(int, Path("sums").read_text().split())) == list(range(1, 51))
    assert Path("once").read_text() == "\n" * 25
    assert proxy.breaks > 10


def test_a_value_over_the_quota_is_refused_before_it_is_sent(nodes):
    Path("large").write_bytes(bytes(8 << 20))
    job = nodes(
        2,
        """
        if [ $host$LOCAL_RANK = n20 ]; then
          kv set k small
          exits 73 "of its 8 MiB are in use" set k <large
          same $(kv get k) small
        fi
        """,
        kv_quota_mb=8,
    )
    job.wait(0)
    assert link_bytes(job.hosts["n2"]) < 100_000
