"""A job without logs keeps its workers' error and heartbeat files in one temporary folder."""

import os
from pathlib import Path

from harness import run

RESTARTED = '[ "$TORCHELASTIC_RESTART_COUNT" = 1 ]'


def run_sh(muster, script, *flags, status=0):
    return run(muster, "run", *flags, "--no-python", "sh", "-c", script, status=status)


def test_each_worker_has_its_own_files_in_one_folder_that_goes_at_the_end(muster):
    script = """
        [ ! -e $TORCHELASTIC_ERROR_FILE ] && [ -f $MUSTER_HEARTBEAT_FILE ] &&
        touch $TORCHELASTIC_ERROR_FILE && echo $TORCHELASTIC_ERROR_FILE $MUSTER_HEARTBEAT_FILE
    """
    files = set(map(Path, run_sh(muster, script, "--nproc-per-node=3").stdout.split()))
    assert len(files) == 6
    (folder,) = {file.parent for file in files}
    assert folder.parent == Path(os.environ["TMPDIR"])
    assert not folder.exists()


def test_an_error_file_does_not_reach_the_next_generation(muster):
    script = f"""
        {RESTARTED} && echo new cause >&2 && exit 4
        echo '{{"message": "old cause"}}' >$TORCHELASTIC_ERROR_FILE; exit 3
    """
    job = run_sh(muster, script, "--max-restarts=1", status=4)
    first, _, second = job.stderr.partition("new cause")
    assert "old cause" in first
    assert "new cause" in second and "old cause" not in second


def test_the_next_generation_gets_the_folder_back_if_it_was_removed(muster):
    script = f"""
        {RESTARTED} && exec touch $TORCHELASTIC_ERROR_FILE $MUSTER_HEARTBEAT_FILE
        rm -r "$TMPDIR"/torchelastic_* && touch removed; exit 3
    """
    run_sh(muster, script, "--max-restarts=1")
    assert Path("removed").exists()


def test_a_folder_under_log_dir_stays(muster):
    run_sh(muster, ":", "--log-dir=logs")
    assert len(list(Path("logs").glob("*/attempt_0/0"))) == 1
