"""`muster pipeline` on one node: steps, results, failures, signals and the state."""

import json
import os
import shutil
import signal
import tempfile
from pathlib import Path
from subprocess import PIPE, STDOUT

import pytest
from disks import mode, numbers, open_to_others, read_slowly, wait_until_full
from harness import live_processes, run, start, wait_until
from harness.terminal import Terminal
from pipelines import PATIENT, account, lines, results, states, step, write

FORMAT_1 = Path(__file__).with_name("data") / "pipeline_state_format_1"


@pytest.fixture
def command(muster):
    return [muster, "pipeline", "p.yaml", "--results=results.json"]


@pytest.fixture
def pipeline(command):
    return lambda *flags, **options: run(*command, *flags, **options)


def litter():
    return list(Path(tempfile.gettempdir()).iterdir())


def test_steps_run_in_order_and_the_last_is_final(pipeline):
    write(
        B=step("echo B $1; result '\"b\"'", "${x}", inputs={"x": "A.best.score"}),
        A=step("""echo A; result '{"best": {"score": 0}}'"""),
        C=step("echo C $MUSTER_INPUTS"),
    )
    assert pipeline().stdout == "A\nC {}\nB 0\n"
    done = {"state": "succeeded", "resumed": False, "exit_status": 0, "problem": None}
    assert results() == {
        "format_version": 1,
        "exit_status": 0,
        "steps": {
            "A": done | {"result": {"best": {"score": 0}}},
            "C": done | {"result": None},
            "B": done | {"result": "b"},
        },
        "final": "b",
    }
    assert litter() == []


def test_values_arrive_unchanged_and_no_shell_reads_them(pipeline):
    text = "--help $(touch x); `touch x` $$ $local_rank ${n} 'é\"\n*"
    value = f'{{"n": {3**100}, "f": 0.10, "a.b": [1e-05, true], "s": {json.dumps(text)}}}'
    Path("value").write_text(value)
    Path("show.py").write_text(
        "import json, os, sys\n"
        "seen = [sys.argv[1:], os.environ['MUSTER_INPUTS'], os.environ['V']]\n"
        "with open(os.environ['MUSTER_RESULT_FILE'], 'w') as file: json.dump(seen, file)"
    )
    inputs = {"n": "a.n", "f": "a.f", "l": ["a", "a.b"], "s": "a.s"}
    arguments = ["${s}", "${n}", "--f=${f}", "${l}", "$${f}", "$local_rank"]
    write(
        a=step("cp value $MUSTER_RESULT_FILE"),
        b={"run": ["-m", "show", *arguments], "inputs": inputs, "env": {"V": "${s}"}},
    )
    pipeline()
    words, as_json, variable = results()["final"]
    assert words == [text, str(3**100), "--f=0.10", "[1e-05,true]", "${f}", "0"]
    assert as_json == f'{{"f":0.10,"l":[1e-05,true],"n":{3**100},"s":{json.dumps(text)}}}'
    assert variable == text
    assert not Path("x").exists()


def test_flags_are_the_steps_defaults(pipeline):
    show = (
        "echo $TORCHELASTIC_RUN_ID $RANK/$WORLD_SIZE $TORCHELASTIC_MAX_RESTARTS $V $JAX_PROCESS_ID"
    )
    write(
        a=step(show),
        b=step(show, nproc_per_node=1, max_restarts=0, env={"V": "own"}, framework="jax"),
    )
    variables = {"PET_NPROC_PER_NODE": 2, "PET_MODULE": 1}
    job = pipeline("--rdzv-id=p", "--max-restarts=3", "--env=V=all", "--label", env=variables)
    assert lines(job) == [
        "[testhost:0] p.a 0/2 3 all",
        "[testhost:0] p.b 0/1 0 own 0",
        "[testhost:1] p.a 1/2 3 all",
    ]


def test_each_step_has_its_events_and_metrics(pipeline):
    fetch = "import urllib.request as u; print(u.urlopen('http://localhost:9000/metrics').status)"
    write(a={"run": ["python3", "-c", fetch]}, b={"run": ["python3", "-c", fetch]})
    job = pipeline("--rdzv-id=p", "--events=events", "--metrics-addr=localhost:9000")
    assert job.stdout == "200\n200\n"
    events = [json.loads(line) for line in Path("events").read_text().splitlines()]
    assert {event["job_id"] for event in events} == {"p.a", "p.b"}


def test_a_failure_skips_its_dependents_and_no_other(pipeline):
    write(
        a=step("echo broken >&2; result 1; exit 7"),
        b=step("echo b", inputs={"v": "a"}),
        c=step("echo c", depends=["b"]),
        d={"run": ["missing.py"]},
        e=step("echo e"),
    )
    job = pipeline(status=7)
    assert job.stdout == "e\n"
    assert job.stderr.count("exited with status 7\n  broken\n") == 1
    assert account(job) == "muster: pipeline failed\nFailed: a, d\nSkipped: b, c\n"
    steps = results()["steps"]
    assert [each["exit_status"] for each in steps.values()] == [7, None, None, 127, 0]
    assert (results()["exit_status"], steps["a"]["result"]) == (7, None)


def test_a_missing_part_is_named(pipeline):
    write(
        A=step("""result '{"best": {"score": 0}}'"""),
        B=step("echo B", inputs={"x": "A.best.loss"}),
        C=step("true"),
        D=step("echo D", inputs={"x": "C"}),
    )
    job = pipeline(status=65)
    assert job.stdout == ""
    assert "B failed: its input x is A.best.loss, but A.best has no key 'loss'" in job.stderr
    assert "D failed: its input x is C, but rank 0 of step C wrote no result" in job.stderr


def test_only_rank_0_of_the_last_generation_gives_the_result(pipeline, muster):
    once = "[ $MUSTER_GENERATION = 2 ] || { result 1; exit 1; }"
    write(
        restarted=step(once, max_restarts=1),
        ranks=step("result $RANK", nproc_per_node=4),
        others=step("[ $RANK = 0 ] || result 1", nproc_per_node=2),
        nested=step(f"{once}; {muster} run sh -c 'echo 5 >$MUSTER_RESULT_FILE'", max_restarts=1),
    )
    pipeline(env={"MUSTER_RESULT_FILE": "outer"})
    assert [each["result"] for each in results()["steps"].values()] == [None, 0, None, 5]


def test_bad_results_fail_their_steps(pipeline):
    cases = {
        "cut": ("result '{\"a\": '", "is not JSON: parse error at line 1, column 7"),
        "nan": ("result '[NaN]'", "JSON has no NaN"),
        "empty": ("result ''", "is empty"),
        "deep": (f"result '{'[' * 65}{']' * 65}'", "is nested more than 64 deep"),
        "large": ("truncate -s 1T $MUSTER_RESULT_FILE", "is larger than 16 MiB"),
        "pipe": ("mkfifo $MUSTER_RESULT_FILE", "is no file that can be read"),
    }
    write(**{name: step(code) for name, (code, _) in cases.items()})
    pipeline(status=65)
    for name, (_, problem) in cases.items():
        assert problem in results()["steps"][name]["problem"]


def test_results_and_inputs_at_their_limits(pipeline):
    # With its name, the variable of `fits` is as long as Linux allows.
    room = (128 << 10) - len('MUSTER_INPUTS={"v":""}') - 1
    deep = json.loads("[" * 63 + "]" * 63)
    value = {"fits": "a" * room, "over": "a" * (room + 1), "deep": deep, "rest": ""}
    value["rest"] = "a" * ((16 << 20) - len(json.dumps(value, separators=",:")))
    Path("value").write_text(json.dumps(value, separators=",:"))
    sizes = 'result "[${#MUSTER_INPUTS}, $(wc -c <$MUSTER_INPUTS_FILE)]"'
    write(
        a=step("cp value $MUSTER_RESULT_FILE"),
        fits=step(sizes, inputs={"v": "a.fits"}),
        over=step(sizes, inputs={"v": "a.over"}),
        argument=step("true", "${v}", inputs={"v": "a.rest"}),
    )
    job = pipeline("--state-dir=state", status=65, env={"MUSTER_INPUTS": "outer"})
    assert "step over are too large for a variable" in job.stderr
    assert "step argument failed: an argument or variable would reach 128 KiB" in job.stderr
    pipeline("--state-dir=state", status=65)
    got = [each["result"] for each in results()["steps"].values()]
    assert got == [value, [room + 8, room + 8], [0, room + 9], None]
    assert states()["a"] == "resumed"


def test_nothing_starts_after_a_refusal(pipeline, muster):
    Path("p.yaml").write_text(
        "steps:\n  a: {run: [touch, ran]}\n  b: {run: [x], depends: [c]}\n  c: {run: x, depends: b}"
    )
    assert (
        "p.yaml:3: a cycle: b needs c (line 3), which needs b (line 4)" in pipeline(status=2).stderr
    )
    Path("p.yaml").write_text("steps:\n  a: {run: [touch, ran]}\n  b: {run: x, nnodes: 2}")
    assert "p.yaml:3: step b: nnodes is 2, but the pipeline has 1" in pipeline(status=2).stderr
    write(a=step("touch ran"))
    for flag, error in {
        "--nnodes=1:2": "not elastic",
        "--nproc-per-node=many": "--nproc-per-node is 'many'",
        "--tee=9": "--tee is '9'",
        "--events=no/such": "--events is 'no/such'",
        "--rerun=b": "--rerun names 'b', which is no step",
        "--results=no/such": "cannot write no/such",
        "--state-dir=p.yaml": "cannot use --state-dir p.yaml",
        "--state-dir=": "--state-dir is ''",
        "second.yaml": "one file is enough",
    }.items():
        assert error in pipeline(flag, status=2).stderr
    assert "cannot read no.yaml" in run(muster, "pipeline", "no.yaml", status=2).stderr
    assert "larger than 256 KiB" in run(muster, "pipeline", "/dev/zero", status=2).stderr
    assert pipeline("--dry-run", "--state-dir=state").stdout.startswith("1. a\n   run: sh -c ")
    assert os.listdir() == ["p.yaml"]


def test_results_go_through_a_link_or_to_a_stream(pipeline, command):
    write(a=step("echo hi; result 1"))
    Path("results.json").symlink_to("target.json")
    pipeline()
    assert results("target.json")["final"] == 1
    run("sh", "-c", '{ "$@" --results=/dev/stdout; echo bye; } >out', "sh", *command)
    first, *middle, last = Path("out").read_text().splitlines()
    assert (first, json.loads("".join(middle))["final"], last) == ("hi", 1, "bye")
    assert "cannot write /dev/full" in pipeline("--results=/dev/full", status=74).stderr


def test_signals_reach_the_step_and_end_the_pipeline(command):
    write(a=step("true"), b=step(PATIENT, nproc_per_node=2), c=step("echo c"))
    Path("results.json").write_text("of an earlier run")
    job = start(*command)
    job.wait_for_output("^up", count=2)
    assert results()["exit_status"] is None
    job.signal(signal.SIGUSR1)
    job.wait_for_output("^usr1", count=2)
    job.signal(signal.SIGTERM)
    assert job.wait() == 143
    assert lines(job) == ["saved 0 on TERM", "saved 1 on TERM", "up 0", "up 1", "usr1 0", "usr1 1"]
    assert "Cause: testhost got SIGTERM" in account(job)
    assert states() == {"a": "succeeded", "b": "stopped", "c": "not_run"}
    assert (results()["exit_status"], litter()) == (143, [])


def test_a_pipeline_that_cannot_form_replaces_earlier_results(pipeline):
    write(a=step("true"))
    pipeline()
    pipeline("--nnodes=2", "--node-rank=0", "--rdzv-conf=join_timeout=1", "--insecure", status=69)
    assert (results()["exit_status"], states()) == (69, {"a": "not_run"})


def test_steering_finds_the_running_step(muster, command):
    write(a=step(PATIENT, nproc_per_node=2), b=step("true"))
    job = start(*command, "--rdzv-id=p")
    job.wait_for_output("^up", count=2)
    assert json.loads(run(muster, "status", "--json").stdout)["job_id"] == "p.a"
    assert json.loads(run(muster, "status", "--json", "--job=p").stdout)["job_id"] == "p"
    run(muster, "restart")
    job.wait_for_output("^up", count=4)
    run(muster, "stop")
    assert job.wait() == 143
    assert states() == {"a": "stopped", "b": "not_run"}


def test_on_a_terminal_the_second_ctrl_c_kills(command):
    code = "trap 'sleep 0.3; echo alive' INT; [ -t 1 ] && echo ready; read -r x; echo got $x; "
    write(a=step(code + "while :; do sleep 0.05; done"), b=step("true"))
    terminal = Terminal(*command)
    terminal.wait_for("^ready")
    terminal.type("keys\n")
    terminal.wait_for("^got keys")
    terminal.type("\x03")
    terminal.wait_for("alive")
    terminal.type("\x03")
    assert terminal.process.wait(timeout=15) == 130
    assert states() == {"a": "stopped", "b": "not_run"}


def test_a_step_runs_again_if_its_definition_or_inputs_change(pipeline):
    def ran(*flags, search='{"lr": 1, "other": 1}', word="x"):
        write(
            search=step(f"echo search; result '{search}'"),
            train=step("echo train; result 1", word, inputs={"lr": "search.lr"}),
            score=step("echo score", inputs={"model": "train"}),
            plot=step("echo plot", depends=["train"]),
        )
        return pipeline("--state-dir=state", *flags).stdout

    assert ran().split() == ["search", "train", "score", "plot"]
    assert ran() == ""
    assert set(states().values()) == {"resumed"}
    assert ran(search='{"lr": 1, "other": 2}').split() == ["search"]
    assert ran(search='{"lr": 2}').split() == ["search", "train", "plot"]
    plan = ran("--dry-run", search='{"lr": 2}', word="y")
    assert [line for line in plan.splitlines() if "state:" in line] == [
        "   state: has finished, and does not run again",
        "   state: runs again: its definition has changed",
        *["   state: may run again, after train"] * 2,
    ]
    assert ran(search='{"lr": 2}', word="y").split() == ["train", "plot"]
    assert ran("--rerun=score", search='{"lr": 2}', word="y").split() == ["score"]


def test_a_step_that_has_begun_again_is_no_longer_finished(pipeline):
    for code, status in [("echo one", 0), ("echo two; exit 3", 3), ("echo one", 0)]:
        write(a=step(code))
        assert pipeline("--state-dir=state", status=status).stdout == code[5:8] + "\n"


def test_one_run_at_a_time_has_the_state(pipeline, command):
    slow = "trap 'echo saving; until [ -e done ]; do sleep 0.02; done; exit' TERM; echo up; "
    write(a=step("echo a"), b=step(slow + "until [ -e done ]; do sleep 0.02; done"))
    first = start(*command, "--state-dir=state")
    first.wait_for_output("^up")
    Path("results.json").unlink()
    assert "another run is using" in pipeline("--state-dir=state", status=2).stderr
    assert not Path("results.json").exists()

    first.kill()
    wait_until(lambda: "saving" in first.stdout, "the worker's SIGTERM")
    Path("state/steps/b.json.1f.part").write_text("{")
    second = start(*command, "--state-dir=state")
    second.wait_for_output("waiting for the workers of a killed run")
    assert second.stdout == ""
    Path("done").touch()
    assert (second.wait(), second.stdout) == (0, "up\n")
    assert sorted(os.listdir("state/steps")) == ["a.json", "b.json"]
    wait_until(lambda: not live_processes(), "the end of the killed run")
    assert litter() == []


def test_a_full_disk_costs_only_the_resumption(pipeline):
    os.mkdir("state")
    run("mount", "-t", "tmpfs", "-o", "size=8k", "none", "state")
    write(a=step(f"result '\"{'a' * 20000}\"'"), b=step("echo b", depends="a"))
    job = pipeline("--state-dir=state")
    assert "No space left on device. Another run may have to repeat step a" in job.stderr
    assert (job.stdout, os.listdir("state/steps")) == ("b\n", ["b.json"])


def test_lost_output_fails_no_step_but_shows_in_the_status(pipeline):
    write(a=step("echo a; result 1"), b=step("result $1", "${v}", inputs={"v": "a"}))
    with open("/dev/full", "w") as full:
        pipeline("--state-dir=state", stdout=full, status=74)
        assert states() == {"a": "succeeded", "b": "succeeded"}
        assert (results()["exit_status"], results()["final"]) == (74, 1)
        pipeline("--state-dir=state", stderr=full, status=74)
        assert states() == {"a": "resumed", "b": "resumed"}
        write(a=step("echo a; exit 74"), b=step("true", depends="a"))
        pipeline(stdout=full, status=74)
        assert states() == {"a": "failed", "b": "skipped"}


def start_with_backlog(command):
    write(a=step("seq 60000; touch written; exec sleep 99"))
    job = start(*command, stdout=PIPE, stderr=STDOUT, bufsize=0)
    wait_until(Path("written").exists, "the step's output")
    job.signal(signal.SIGTERM)
    return job


def test_after_sigterm_a_slow_reader_gets_everything(command):
    job = start_with_backlog(command)
    text = read_slowly(job.popen.stdout, 3)
    assert (numbers(60000) in text, job.wait()) == (True, 143)
    assert "muster: pipeline " in text


def test_after_sigterm_a_reader_that_has_stopped_is_left_a_warning(command):
    job = start_with_backlog(command)
    assert job.wait() == 143
    end = job.popen.stdout.read().decode()[-2000:]
    assert "bytes of output could not be written" in end
    assert "muster: pipeline " in end


@pytest.mark.parametrize("reads", [True, False], ids=["slow", "stopped"])
def test_sigterm_while_the_results_wait_for_their_reader(command, reads):
    Path("value").write_text(json.dumps("a" * 100_000))
    write(a=step("cp value $MUSTER_RESULT_FILE"))
    job = start(*command, "--results=/dev/stdout", stdout=PIPE, bufsize=0)
    wait_until_full(job.popen.stdout)
    job.signal(signal.SIGTERM)
    if reads:
        assert len(json.loads(read_slowly(job.popen.stdout, 3))["final"]) == 100_000
    assert job.wait() == 143
    assert ("its reader has stopped" in job.stderr) != reads


def test_the_state_is_private_even_if_it_was_not(pipeline):
    os.umask(0o022)
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    run("chmod", "-R", "go+rX", ".")
    pipeline("--state-dir=state")
    assert (mode("state"), mode("state/steps")) == (0o700, 0o700)
    write(a=step("result 1"))
    pipeline("--state-dir=new/state/")
    assert (mode("new"), mode("new/state"), open_to_others("new")) == (0o755, 0o700, [])
    # A folder that has other files is not muster's to close.
    pipeline("--state-dir=.")
    assert (mode("."), mode("steps"), mode("steps/a.json")) == (0o755, 0o700, 0o600)


@pytest.mark.parametrize(("umask", "before"), [(0o022, 0o600), (0o077, 0o666)])
def test_results_are_no_more_open_than_they_were_or_than_the_umask(pipeline, umask, before):
    write(a=step("result 1"))
    Path("results.json").touch()
    os.chmod("results.json", before)
    pipeline(umask=umask)
    assert (results()["final"], mode("results.json")) == (1, 0o600)


def test_state_format_1_opens(pipeline):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    pipeline("--state-dir=state")
    assert states() == {"search": "resumed", "prepare": "resumed", "train": "resumed"}
    assert results()["steps"]["search"]["result"] == {"best": [{"lr": 0.1, "name": "é"}]}
    assert results()["final"] == {"steps": 2**70}


def test_a_damaged_or_newer_state_is_refused_and_kept(pipeline):
    shutil.copytree(FORMAT_1, ".", dirs_exist_ok=True)
    file = Path("state/steps/train.json")
    good = file.read_text()
    for text, error in {
        good[:100]: "is damaged: it is not JSON",
        "": "is damaged: it is not JSON",
        "[]": "is damaged: it has no format_version",
        good.replace(str(2**70), "1"): "is damaged: its checksum does not fit",
        good.replace('"format_version": 1', '"format_version": 2'): "has format 2, from a newer",
        file.with_name("search.json").read_text(): "belongs to step search",
    }.items():
        file.write_text(text)
        before = {path: path.read_bytes() for path in file.parent.iterdir()}
        job = pipeline("--state-dir=state", "--rerun=search", status=2)
        assert f"{file} {error}" in job.stderr
        assert {path: path.read_bytes() for path in file.parent.iterdir()} == before
