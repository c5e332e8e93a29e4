"""A worker's temporary folder goes once nothing of the worker is left, and not before."""

from pathlib import Path
from subprocess import PIPE

import pytest
from harness import start, wait_until

# Rank 0 keeps the job running. The others name their folders, and end after `script`.
WORKER = """
[ $RANK = 0 ] && exec cat
folder=$(dirname $TORCHELASTIC_ERROR_FILE)
ln -s $folder folder$RANK
echo $$ >new$RANK; mv new$RANK pid$RANK
[ $RANK = 1 ] && {{ {script}
exit; }}
until [ -e pid1 ] && [ ! -e /proc/$(cat pid1) ]; do sleep 0.01; done
"""


@pytest.mark.parametrize(
    ("script", "stays"),
    [(":", False), ("sleep 99 &", True), ("touch $folder/notes", True)],
    ids=["nothing left", "a child left", "a file left"],
)
def test_a_finished_workers_folder(muster, script, stays):
    Path("worker.sh").write_text(WORKER.format(script=script))
    flags = "--nproc-per-node=3", "--shutdown-timeout=1", "--no-python"
    job = start(muster, "run", *flags, "sh", "worker.sh", stdin=PIPE)
    # Rank 2 ends after rank 1, so muster has dealt with both by then.
    wait_until(lambda: Path("pid2").exists() and not Path("folder2").exists(), "rank 2's removal")
    assert Path("folder1").is_dir() == stays
    job.popen.stdin.close()
    assert job.wait() == 0
    assert not Path("folder1").exists()


def test_a_folder_under_log_dir_stays(muster):
    job = start(muster, "run", "--log-dir=logs", "--no-python", "true")
    assert job.wait() == 0
    assert len(list(Path("logs").glob("*/attempt_0/0"))) == 1
