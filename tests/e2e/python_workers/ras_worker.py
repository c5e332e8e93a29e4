"""A worker of some framework on NCCL, in a job of one node whose ranks wait for rank ARGUMENT.

Local rank 0 plays NCCL's RAS service for all, at NCCL_RAS_ADDR, which must be on loopback. It says
that every rank has launched 812 all-reduces, but that one only 811, and prints "serving" once it
listens. The ranks exchange pids through the current folder, and end when it has a file `done`.
"""

import json
import os
import socketserver
import sys
import threading
import time
from pathlib import Path

RANK = int(os.environ["LOCAL_RANK"])
SIZE = int(os.environ["LOCAL_WORLD_SIZE"])
LATE_RANK = int(sys.argv[1])


def pid_file(rank):
    return Path(f"ras-pid.{os.environ.get('TORCHELASTIC_RESTART_COUNT', 0)}.{rank}")


def wait_for(path):
    while not path.exists():
        time.sleep(0.02)


def describe(rank):
    counts = dict.fromkeys(["Broadcast", "Reduce", "AllGather", "ReduceScatter"], 0)
    return {
        "rank": rank,
        "host": "127.0.0.1",
        "pid": int(pid_file(rank).read_text()),
        "cuda_dev": rank,
        "nvml_dev": rank,
        "status": {
            "init_state": 0,
            "async_error": 0,
            "finalize_called": False,
            "destroy_flag": False,
            "abort_flag": False,
        },
        "collective_counts": {**counts, "AllReduce": 811 if rank == LATE_RANK else 812},
    }


def status():
    communicator = {
        "hash": "0x5eed",
        "secondary_hash": "0x1:0x2",
        "size": SIZE,
        "ranks_count": SIZE,
        "missing_ranks_count": 0,
        "ranks": [describe(rank) for rank in range(SIZE)],
        "missing_ranks": [],
    }
    return {
        "nccl_version": "2.28.9",
        "communicators_count": 1,
        "communicators": [communicator],
        "ras": {"collection_time_sec": 0.001, "timeouts_count": 0},
    }


class Client(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            command = line.decode().strip().lower()
            if command == "status":
                self.say(json.dumps(status(), indent=2))
                return
            if command.startswith("client protocol "):
                self.say("SERVER PROTOCOL 2")
            elif command.startswith("timeout ") or command == "set format json":
                self.say("OK")
            else:
                self.say(f"ERROR: Unknown command {command}")

    def say(self, text):
        self.wfile.write(f"{text}\n".encode())


class Service(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True


def serve():
    host, port = os.environ.get("NCCL_RAS_ADDR", "localhost:28028").rsplit(":", 1)
    assert host == "localhost" or host.startswith("127."), host
    for rank in range(SIZE):
        wait_for(pid_file(rank))
    service = Service((host, int(port)), Client)
    threading.Thread(target=service.serve_forever, daemon=True).start()
    print("serving", flush=True)


def main():
    unfinished = Path(f"{pid_file(RANK)}.new")
    unfinished.write_text(str(os.getpid()))
    unfinished.rename(pid_file(RANK))
    if RANK == 0:
        serve()
    wait_for(Path("done"))


if __name__ == "__main__":
    main()
