"""Workers' output reaches consoles and files whole, and input reaches workers."""

import hashlib
import json
import os
import random
import re
import resource
import signal
from pathlib import Path
from subprocess import DEVNULL, PIPE, STDOUT

import pytest
from disks import fill_disk, numbers, open_to_others, read_slowly, wait_until_full
from harness import run, sanitizer, start, wait_until
from harness.terminal import Terminal

MB = 1 << 20
# Far less than the tests pass through muster, and far more than its buffers.
MEMORY_GROWTH = 16 * MB
BINARY = bytes(range(256)) + random.Random(0).randbytes(3 * MB)
QUIET = {"OMP_NUM_THREADS": 1}
LABEL = "[testhost:0] "


def sh(script):
    return ["--no-python", "sh", "-c", script]


def python(code):
    Path("worker.py").write_text(code)
    return "worker.py"


def node(rank):
    return ["--nnodes=2", f"--node-rank={rank}"]


def log(name, local_rank=0):
    (path,) = Path("logs").glob(f"*/attempt_0/{local_rank}/{name}.log")
    return path


def digest(data):
    """Keeps pytest from comparing megabytes line by line when a test fails."""
    return len(data), hashlib.sha256(data).hexdigest()


def peak_memory(job):
    return (
        int(re.search(r"VmHWM:\s+(\d+) kB", Path(f"/proc/{job.pid}/status").read_text())[1]) << 10
    )


class Held:
    """A job whose worker waits before and after `script`, so that muster can be measured."""

    def __init__(self, muster, *flags, script, **options):
        worker = sh(f"touch ready; read line; {script}; touch done; cat")
        self.job = start(muster, "run", *flags, *worker, stdin=PIPE, bufsize=0, **options)
        wait_until(Path("ready").exists, "the worker")
        self._memory = peak_memory(self.job)
        self.job.popen.stdin.write(b"\n")

    def finish(self, status=0):
        wait_until(Path("done").exists, "the end of the worker's output")
        if not sanitizer.NAME:  # which holds on to freed memory
            assert peak_memory(self.job) - self._memory < MEMORY_GROWTH
        self.job.popen.stdin.close()
        assert self.job.wait() == status
        return self.job


def test_label_gives_host_and_global_rank(muster, network):
    job = [muster, "run", "--insecure", "--label", "--master-addr=a", "--nproc-per-node=2"]
    worker = sh(r'printf "one\n\nthree\n"; echo oops >&2')
    hosts = network.add_hosts("a", "b")
    nodes = [host.start(*job, *node(n), *worker, env=QUIET) for n, host in enumerate(hosts)]
    assert [each.wait() for each in nodes] == [0, 0]
    for each, labels in zip(nodes, [["[a:0] ", "[a:1] "], ["[b:2] ", "[b:3] "]], strict=True):
        expected = [label + line for label in labels for line in ("", "one", "three")]
        assert sorted(each.stdout.splitlines()) == expected
        assert sorted(each.stderr.splitlines()) == [label + "oops" for label in labels]


def test_files_get_no_prefix(muster):
    flags = ["--label", "--tee=1", "--redirects=2", "--log-dir=logs"]
    job = run(muster, "run", *flags, *sh("echo out; echo err >&2"))
    assert (job.stdout, job.stderr) == (f"{LABEL}out\n", "")
    assert (log("stdout").read_text(), log("stderr").read_text()) == ("out\n", "err\n")


def test_prefix_template_flag(muster):
    template = "--log-line-prefix-template=${hostname}/${role_name}/${rank}/${local_rank} ${x} $$ "
    job = run(muster, "run", "--tee=1", "--role=r", template, *sh("echo hi"))
    assert job.stdout == "testhost/r/0/0 ${x} $ hi\n"


def test_streams_of_a_local_rank_with_two_digits(muster):
    flags = ["--nproc-per-node=12", "--tee=11:1", "--local-ranks-filter=10,11", "--log-dir=logs"]
    job = run(muster, "run", *flags, *sh("echo $RANK"))
    assert sorted(job.stdout.splitlines()) == ["10", "[default11]:11"]
    assert log("stdout", 11).read_text() == "11\n"


def test_a_log_folder_that_muster_chose_is_named(muster):
    """Guarantee 7: output in a folder that nobody knows of is as good as lost."""
    job = run(muster, "run", "--redirects=3", *sh("echo hi"))
    (path,) = Path(os.environ["TMPDIR"]).glob("*/*/attempt_0/0/stdout.log")
    assert path.read_text() == "hi\n"
    assert str(path.parents[3]) in job.stderr


@pytest.mark.parametrize("flag", ["--label", "--tee=3"])
def test_prefixed_lines_never_mix(muster, flag):
    """Guarantee 7. Each worker writes in its own letters, and lines in several pieces."""
    worker = python("""
import os, random
rank = int(os.environ["RANK"])
random.seed(rank)
for _ in range(300):
    for fd, letters in [(1, b"abcd"), (2, b"ABCD")]:
        for size in random.sample([1, 9, 90, 5000, 70000], 3):
            os.write(fd, letters[rank : rank + 1] * size)
        os.write(fd, b"\\n")
""")
    job = run(muster, "run", flag, "--nproc-per-node=4", worker, stderr=STDOUT, env=QUIET)
    sizes = [0] * 4
    for line in job.stdout.splitlines():
        match = re.fullmatch(r"\[\D+(\d)\][ :](.*)", line)
        assert match or line.startswith("muster: ")
        if match:
            rank, text = int(match[1]), match[2]
            assert text in ("abcd"[rank] * len(text), "ABCD"[rank] * len(text))
            sizes[rank] += len(text)
    for rank, size in enumerate(sizes):
        choose = random.Random(rank).sample
        assert size == sum(sum(choose([1, 9, 90, 5000, 70000], 3)) for _ in range(600))


def test_an_open_line_is_ended_for_another_ranks(muster):
    os.mkfifo("0")
    os.mkfifo("1")
    script = 'cat "$RANK"'
    job = start(muster, "run", "--label", "--nproc-per-node=2", *sh(script))
    with open("0", "wb", 0) as first, open("1", "wb", 0) as second:
        for worker, text in [(first, "loading"), (second, "news\n"), (first, "done\n")]:
            worker.write(text.encode())
            job.wait_for_output(text)
    assert job.wait() == 0
    assert job.stdout == f"{LABEL}loading\n[testhost:1] news\n{LABEL}done\n"


@pytest.mark.parametrize(
    ("flags", "label"), [([], ""), (["--label"], LABEL), (["--tee=3"], "[default0]:")], ids=str
)
def test_prompts_and_progress_bars_show_before_their_newline(muster, flags, label):
    job = start(muster, "run", *flags, "--no-python", "cat", stdin=PIPE, bufsize=0)
    shown = ""
    for written, added in [
        ("Name? ", f"{label}Name? "),
        ("me\n", "me\n"),
        ("10%", f"{label}10%"),
        ("\r20%", f"\r{label}20%"),
        ("\r\n", "\r\n"),
    ]:
        job.popen.stdin.write(written.encode())
        shown += added
        wait_until(lambda shown=shown: job.stdout == shown, repr(shown))
    job.popen.stdin.close()
    assert (job.wait(), job.stdout) == (0, shown)


def test_a_line_that_keeps_growing_shows_before_it_ends(muster):
    worker = python("""
import os, time
while not os.path.exists("seen"):
    os.write(1, b".")
    time.sleep(0.01)
""")
    job = start(muster, "run", "--label", worker)
    job.wait_for_output(r"\.")
    Path("seen").touch()
    assert job.wait() == 0
    assert re.fullmatch(re.escape(LABEL) + r"\.+\n?", job.stdout)


def test_stdout_and_stderr_keep_their_order_in_one_file(muster):
    worker = python("import os\nfor n in range(5000): os.write(1 + n % 2, b'%d\\n' % n)")
    job = run(muster, "run", worker, stderr=STDOUT)
    assert job.stdout.split() == [str(n) for n in range(5000)]


def test_last_words_come_before_the_verdict(muster):
    """Guarantee 7."""
    worker = sh("seq 100000; printf unfinished; kill -KILL $$$$")
    job = run(muster, "run", *worker, stderr=STDOUT, status=137)
    assert job.stdout.startswith(
        "".join(f"{n + 1}\n" for n in range(100000)) + "unfinished\nmuster"
    )


def test_what_a_leftover_child_prints_as_it_stops_is_shown(muster):
    """Guarantees 6 and 7."""
    os.mkfifo("ready")
    child = "trap 'echo flushed; exit' TERM; : >ready; while :; do sleep 0.01; done"
    job = run(muster, "run", "--shutdown-timeout=4", *sh(f"({child}) & : <ready"))
    assert job.stdout == "flushed\n"


@pytest.mark.parametrize("flags", [[], ["--tee=3"], ["--redirects=3"], ["--label"]], ids=str)
def test_binary_output(muster, flags):
    """Guarantee 7."""
    Path("data").write_bytes(BINARY)
    job = run(muster, "run", *flags, "--log-dir=logs", *sh("cat data; cat data >&2"))
    for stream in ("stdout", "stderr"):
        shown = re.sub(rb"\[testhost:0\] |\[default0\]:", b"", job.output(stream))
        assert digest(shown) == digest(b"" if flags == ["--redirects=3"] else BINARY)
        if flags in (["--tee=3"], ["--redirects=3"]):
            assert digest(log(stream).read_bytes()) == digest(BINARY)


def test_the_verdict_quotes_no_control_characters(muster):
    worker = sh(r"printf 'bad \377\000\033[2J\033]0;title\007 data\n' >&2; exit 3")
    job = run(muster, "run", "--redirects=2", "--log-dir=logs", *worker, status=3)
    assert re.search("bad .* data", job.stderr)
    assert job.output("stderr").decode().replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("flags", "label"),
    [
        ([], ""),
        (["--label"], LABEL),
        (["--tee=1", "--log-dir=logs", "--duplicate-stdout-filters=x"], "[default0]:"),
    ],
    ids=["plain", "label", "tee"],
)
def test_a_line_of_100_mb(muster, flags, label):
    """Guarantee 7."""
    job = Held(muster, *flags, script="head -c 100M /dev/zero; echo").finish()
    shown = job.output("stdout")
    assert len(shown) == len(label) + 100 * MB + 1
    assert shown.replace(b"\0", b"") == label.encode() + b"\n"
    for path in Path().glob("logs/*/*/0/stdout.log"):
        assert path.stat().st_size == 100 * MB + 1
        path.unlink()


def test_a_flood_of_empty_lines(muster):
    """Guarantee 7: the prefix multiplies what is read, and must not multiply the memory."""
    with open(os.devnull, "w") as null:
        job = Held(muster, "--label", script="yes '' | head -c 8M", stdout=null).finish()
    assert job.stderr == ""


@pytest.mark.parametrize("blocking", [True, False], ids=["blocking", "non-blocking"])
def test_a_slow_reader_slows_the_writer(muster, blocking):
    """Guarantee 7."""
    ours, theirs = os.pipe()
    os.set_blocking(theirs, blocking)
    held = Held(muster, script="seq 8000000", stdout=theirs)
    os.close(theirs)
    expected = run("seq", 8000000).output("stdout")
    # That was time enough for the worker to do the same, had nothing held it back.
    wait_until_full(ours)
    assert not Path("done").exists()
    with open(ours, "rb") as pipe:
        assert digest(pipe.read(len(expected))) == digest(expected)
        assert held.finish().stderr == ""
        assert pipe.read() == b""


def test_a_blocked_console_delays_no_heartbeat(muster):
    """Guarantee 7: a job with a lease of one second outlasts a reader that rests for three."""
    lease = "--rdzv-conf=keep_alive_interval=0.25,keep_alive_max_attempt=4"
    worker = sh("head -c 20M /dev/zero & sleep 3; touch rested$RANK; wait")
    nodes = [
        start(muster, "run", "--insecure", *node(n), lease, *worker, stdout=PIPE, stderr=STDOUT)
        for n in range(2)
    ]
    wait_until(lambda: len(list(Path().glob("rested*"))) == 2, "three seconds")
    for each in nodes:
        assert each.popen.stdout.read(20 * MB).count(0) == 20 * MB
    assert [each.wait() for each in nodes] == [0, 0]


def test_a_blocked_console_does_not_keep_a_failure_from_the_others(muster):
    """Guarantees 5 and 7."""
    worker = sh("yes & read line; exit 3")
    blocked = start(muster, "run", *node(0), *worker, stdin=PIPE, stdout=PIPE, stderr=STDOUT)
    other = start(muster, "run", *node(1), "--no-python", "sleep", 99)
    wait_until_full(blocked.popen.stdout)
    blocked.popen.stdin.close()
    assert other.wait() == 3
    assert b"First failure: rank 0" in blocked.popen.stdout.read()
    assert blocked.wait() == 3


def test_sigterm_ends_a_job_whose_reader_has_stopped(muster):
    """Guarantee 7: what could not be written is reported."""
    job = start(muster, "run", "--no-python", "yes", stdout=PIPE)
    wait_until_full(job.popen.stdout)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert re.search(r"warning: .*\d+ bytes of output", job.stderr)


def start_with_backlog(muster, *flags, then="exec sleep 99"):
    """A job that has written more than the pipe holds, to a pipe that nobody has read."""
    worker = sh(f"seq 60000; touch written; {then}")
    job = start(muster, "run", *flags, *worker, stdout=PIPE, stderr=STDOUT, bufsize=0)
    wait_until(Path("written").exists, "the worker's output")
    return job


def start_ended_with_backlog(muster):
    job = start_with_backlog(muster, "--report=report", "--events=events", then="true")
    wait_until(Path("report").exists, "the end of the job")
    return job


# At 4096, the pipe is equally full whenever muster looks.
@pytest.mark.parametrize("size", [3, 4096])
def test_after_sigterm_a_slow_reader_gets_everything(muster, size):
    """Guarantee 7."""
    job = start_with_backlog(muster)
    job.signal(signal.SIGTERM)
    output, verdict = read_slowly(job.popen.stdout, size).split("muster: ", 1)
    assert digest(output.encode()) == digest(numbers(60000).encode())
    assert "got SIGTERM" in verdict
    assert job.wait() == 143


def test_a_signal_after_the_end_of_the_job_costs_a_slow_reader_nothing(muster):
    """Guarantee 7."""
    job = start_ended_with_backlog(muster)
    job.signal(signal.SIGTERM)
    assert digest(read_slowly(job.popen.stdout, 3).encode()) == digest(numbers(60000).encode())
    assert job.wait() == 0


def test_a_reader_that_had_stopped_finds_the_verdict_and_the_warning(muster):
    """Guarantee 7."""
    job = start_with_backlog(muster)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    output, verdict, warning = re.split("(?m)^muster: ", job.popen.stdout.read().decode())
    assert numbers(60000).startswith(output[:-1])
    assert "got SIGTERM" in verdict
    lost = len(numbers(60000) + "muster: " + verdict) - len(output[:-1])
    assert warning == f"warning: {lost} bytes of output could not be written.\n"


def test_a_second_ctrl_c_gives_up_a_slow_reader_and_the_status_tells(muster):
    job = start_ended_with_backlog(muster)

    def ended():
        job.popen.stdout.read(1)
        job.signal(signal.SIGINT)
        return job.returncode is not None

    wait_until(ended, "the end")
    assert job.wait() == 74
    assert job.popen.stdout.read().endswith(b" of output could not be written.\n")
    assert json.loads(Path("events").read_text().splitlines()[-1])["exit_status"] == 74


@pytest.mark.parametrize("events", ["events", "/dev/stderr"])
def test_ctrl_c_held_down_costs_a_healthy_file_nothing(muster, events):
    flags = ["--report=report", f"--events={events}"]
    with open("events", "a") as file:
        stderr = DEVNULL if events == "events" else file
        job = start(muster, "run", *flags, *sh("seq 60000"), stdout=PIPE, stderr=stderr, bufsize=0)
    wait_until(Path("report").exists, "the end of the job")

    def ended():
        job.popen.stdout.read(1)
        for _ in range(1000):
            job.signal(signal.SIGINT)
        return job.returncode is not None

    wait_until(ended, "the end")
    assert job.wait() == 74
    assert json.loads(Path("events").read_text().splitlines()[-1])["exit_status"] == 74


def test_a_closed_reader(muster):
    """Guarantee 7: the job goes on, and the loss is counted."""
    ours, theirs = os.pipe()
    os.close(ours)
    job = Held(muster, script="yes | head -c 100M; echo alive >&2", stdout=theirs).finish()
    assert len(re.findall(r"warning: .*stdout.*Broken pipe", job.stderr)) == 1
    assert "alive\n" in job.stderr
    assert f" {100 * MB} bytes " in job.stderr


def test_a_closed_stderr_is_reported_on_stdout(muster):
    """Guarantee 7."""
    ours, theirs = os.pipe()
    os.close(ours)
    job = run(muster, "run", *sh("echo lost >&2; echo kept"), stderr=theirs)
    assert re.fullmatch(r"kept\nmuster: warning: .*output.*\n", job.stdout)


def test_muster_starts_with_its_standard_streams_closed(muster):
    worker = sh("cat && echo out && echo err >&2 && exit 5")
    run("sh", "-c", 'exec "$@" <&- >&- 2>&-', "sh", muster, "run", *worker, status=5)


@pytest.fixture
def small_disk():
    """Makes ./logs a file system of 1 MB."""
    Path("logs").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=1m", "tmpfs", "logs")


def test_a_full_disk(muster, small_disk):
    """Guarantee 7: the console still gets all, and the loss is counted."""
    job = Held(muster, "--tee=1", "--log-dir=logs", script="head -c 50M /dev/zero").finish(74)
    assert job.output("stdout").count(0) == 50 * MB
    assert len(re.findall(r"warning: .*stdout.log: No space left", job.stderr)) == 1
    assert f" {50 * MB - log('stdout').stat().st_size} bytes " in job.stderr


@pytest.mark.parametrize(("own", "status"), [(0, 74), (3, 3)])
@pytest.mark.parametrize("redirection", [">logs/out", ">logs/out 2>&1"])
def test_a_console_on_a_full_disk_is_no_success(muster, small_disk, redirection, own, status):
    """Guarantees 5 and 7."""
    worker = sh(f"seq 200000 && touch finished; exit {own}")
    command = [muster, "run", "--events=events", "--report=report", *worker]
    run("sh", "-c", f'"$@" {redirection}', "sh", *command, status=status)
    assert Path("finished").exists()
    assert json.loads(Path("events").read_text().splitlines()[-1])["exit_status"] == status
    assert json.loads(Path("report").read_text())["exit_status"] == own


def test_only_the_node_that_lost_output_says_so(muster):
    """Guarantee 5."""
    with open("/dev/full", "w") as full:
        losing = start(muster, "run", *node(0), *sh("echo hi"), stdout=full)
    other = start(muster, "run", *node(1), *sh("echo hi"))
    assert (losing.wait(), other.wait()) == (74, 0)
    assert "the workers succeeded, but this node could not store all output" in losing.stderr


def test_a_report_on_a_full_disk_is_no_success(muster, small_disk):
    fill_disk("logs")
    job = run(muster, "run", "--report=logs/report", *sh("true"), status=74)
    assert "cannot write logs/report: No space left" in job.stderr


def test_a_report_on_stdout_follows_the_output(muster):
    first, rest = run(muster, "run", "--report=/dev/stdout", *sh("echo hi")).stdout.split("\n", 1)
    assert (first, json.loads(rest)["exit_status"]) == ("hi", 0)


def test_head_is_no_failure(muster):
    command = [muster, "run", "--report=/dev/fd/1", "--events=/dev/stdout", *sh("seq 200000")]
    job = run("sh", "-c", '{ "$@"; echo status $? >&2; } | head -n 1', "sh", *command)
    assert job.stderr.endswith("status 0\n")


def test_a_terminal_that_has_hung_up_is_no_failure(muster):
    ours, theirs = os.openpty()
    held = Held(muster, script="until [ -e closed ]; do sleep 0.01; done; echo hi", stdout=theirs)
    os.close(ours)
    Path("closed").touch()
    assert "Input/output error" in held.finish().stderr


def test_no_file_is_more_open_than_the_umask(muster):
    os.umask(0o077)
    flags = ["--log-dir=logs/deep", "--tee=3", "--duplicate-stdout-filters=x", "--preload=json"]
    worker = python("print('x', flush=True); input(); raise SystemExit(1)")
    variables = {"GLOG_log_dir": ".", "TORCHELASTIC_ERROR_FILE": "error"}
    flags += ["--report=report", "--events=events"]
    job = start(muster, "run", *flags, worker, stdin=PIPE, env=variables)
    job.wait_for_output("x$")
    assert open_to_others(os.environ["TMPDIR"]) == []
    job.popen.stdin.close()
    assert job.wait() == 1
    assert {"report", "events", "error", "muster.INFO"} < set(os.listdir())
    assert open_to_others(".") == []


def test_logging_resumes_when_the_disk_has_room(muster, small_disk):
    """Guarantee 7."""
    Path("logs/filler").write_bytes(bytes(MB))
    worker = sh("echo lost; read line; echo kept")
    job = start(muster, "run", "--redirects=1", "--log-dir=logs", *worker, stdin=PIPE)
    job.wait_for_output("No space left")
    Path("logs/filler").unlink()
    job.popen.stdin.close()
    assert job.wait() == 74
    assert log("stdout").read_text() == "kept\n"
    assert " 5 bytes " in job.stderr


def test_a_full_temporary_folder_stops_no_job(muster):
    Path("full").mkdir()
    run("mount", "-t", "tmpfs", "-o", "size=4k,nr_inodes=1", "tmpfs", "full")
    assert run(muster, "run", *sh("echo hi"), env={"TMPDIR": "full"}).stdout == "hi\n"


def test_a_limit_on_file_size(muster):
    """Guarantee 7."""

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (MB, MB))

    worker = sh("head -c 3M /dev/zero")
    job = run(
        muster, "run", "--redirects=1", "--log-dir=logs", *worker, preexec_fn=limit, status=74
    )
    assert "File too large" in job.stderr
    assert f" {2 * MB} bytes " in job.stderr


SHOW_TERMINALS = """
import os
with open("seen" + os.environ["RANK"], "w") as file:
    print(*(fd for fd in range(3) if os.isatty(fd)), file=file)
"""


@pytest.mark.parametrize(
    ("flags", "piped", "terminals"),
    [
        ([], {}, "0 1 2"),
        (["--log-dir=logs"], {}, "0 1 2"),
        (["--redirects=1"], {}, "0 2"),
        (["--tee=2"], {}, "0 1"),
        ([], {"stdout": PIPE}, "0 2"),
        ([], {"stderr": PIPE}, "0 1"),
    ],
    ids=str,
)
def test_workers_see_a_terminal_where_output_goes_straight_to_one(muster, flags, piped, terminals):
    user = Terminal(muster, "run", "--nproc-per-node=2", *flags, python(SHOW_TERMINALS), **piped)
    assert user.process.wait() == 0
    assert [Path(f"seen{rank}").read_text().strip() for rank in range(2)] == [terminals] * 2


def test_a_terminal_shows_every_line_once(muster):
    """Guarantee 7."""
    user = Terminal(muster, "run", "--no-python", "seq", 50000)
    user.wait_for("^50000\n")
    assert user.process.wait() == 0
    assert user.text == "".join(f"{n + 1}\n" for n in range(50000))


def test_workers_know_the_size_of_the_window(muster):
    worker = python("""
import os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print("columns", os.get_terminal_size().columns)
while os.get_terminal_size().columns == 80:
    time.sleep(0.01)
print("columns", os.get_terminal_size().columns)
print("told", signal.sigtimedwait([signal.SIGWINCH], 5) is not None)
""")
    user = Terminal(muster, "run", worker)
    user.wait_for("columns 80")
    user.resize(rows=50, columns=132)
    assert user.process.wait() == 0
    assert user.text == "columns 80\ncolumns 132\ntold True\n"


@pytest.mark.parametrize("flags", [[], ["--label"], ["--tee=3"], ["--stdin=1"]], ids=str)
def test_breakpoint(muster, flags):
    worker = python("""
import os
answer = 6
if os.environ["RANK"] == "1":
    breakpoint()
    print("went on with", answer)
""")
    user = Terminal(muster, "run", "--nproc-per-node=2", *flags, worker)
    user.wait_for(r"\(Pdb\) $")
    user.type("answer *= 7\n")
    user.wait_for(r"\(Pdb\) ", count=2)
    user.type("continue\n")
    user.wait_for("went on with 42")
    assert user.process.wait() == 0
    assert user.text.count("answer *= 7") == 1


def test_line_editing_at_a_breakpoint(muster):
    pytest.importorskip("readline")
    user = Terminal(muster, "run", python("breakpoint()\npass"), env={"TERM": "xterm"})
    user.wait_for(r"\(Pdb\) ")
    user.type("p 6 * 7\n")
    user.wait_for(r"42\n.*\(Pdb\) ")
    user.type("\x1b[A\n")  # The up arrow.
    user.wait_for(r"42\n.*\(Pdb\) ", count=2)
    user.type("continue\n")
    assert user.process.wait() == 0


def test_one_rank_gets_all_input(muster):
    Path("data").write_bytes(BINARY)
    job = [muster, "run", "--nproc-per-node=2", "--stdin=3"]
    with open("data", "rb") as unread:
        nodes = [start(*job, *node(0), *sh("cat >$RANK"), stdin=unread)]
        nodes.append(start(*job, *node(1), *sh("cat >$RANK"), stdin=PIPE))
        with nodes[1].popen.stdin as pipe:
            pipe.write(BINARY)
        assert [each.wait() for each in nodes] == [0, 0]
    got = [digest(Path(str(rank)).read_bytes()) for rank in range(4)]
    assert got == [digest(b"")] * 3 + [digest(BINARY)]


def test_muster_itself_takes_no_input(muster):
    Path("data").write_text("for the next command\n")
    with open("data") as data:
        job = run("sh", "-c", '"$0" run --no-python true; cat', muster, stdin=data)
    assert job.stdout == "for the next command\n"


def test_stdin_for_a_rank_that_the_job_lacks(muster):
    nodes = [start(muster, "run", *node(n), "--stdin=2", "--no-python", "cat") for n in range(2)]
    for each in nodes:
        assert each.wait() == 0
        assert re.search("warning: --stdin .*rank 2", each.stderr)
