"""Ranks that make different calls get an error, and never a result. "gpu" is the CPU double."""

import re

import pytest
from probes import INVALID_STATE, results

USUAL = "all-reduce,{},4,int32,sum"
ODD = {
    "all-reduce,{},6,int32,sum": "all-reduce (sum) of 6 int32",
    "all-reduce,{},300000,int32,sum": "all-reduce (sum) of 300000 int32",
    "all-reduce,{},0,int32,sum": "all-reduce (sum) of 0 int32",
    "all-reduce,{},4,float32,sum": "all-reduce (sum) of 4 float32",
    "all-reduce,{},4,int32,max": "all-reduce (max) of 4 int32",
    "broadcast,{},4,int32,1": "broadcast of 4 int32",
}
each_route = pytest.mark.parametrize("shared", [1, 0], ids=["shared-memory", "tcp"])


def odd_one_out(ranks, memory, odd, prefix=""):
    calls = [(odd if rank == 1 else USUAL).format(memory) for rank in range(ranks)]
    return " ".join(f"{rank}@{prefix}call={call}" for rank, call in enumerate(calls))


def account(odd, others):
    return rf"rank 1 called {re.escape(ODD[odd])} .*; {others} called all-reduce \(sum\) of 4 int32"


@each_route
@pytest.mark.parametrize("odd", ODD)
def test_on_the_host_the_call_fails_on_all_and_the_group_stays_usable(probe, odd, shared):
    steps = odd_one_out(7, "host", odd, "try-") + " sum=host"
    job = probe.launch(7, steps, env={"MUSTER_SHARED_MEMORY": shared})
    pattern = rf"error {INVALID_STATE}: .*{account(odd, 'ranks 0,2-6')}"
    assert len(re.findall(pattern, job.stdout)) == 7
    assert results(job, "sum=host") == dict.fromkeys(range(7), "28")


@each_route
def test_two_roots_are_found(probe, shared):
    steps = "0@call=broadcast,host,4,int32,0 1@call=broadcast,host,4,int32,1"
    job = probe.launch(2, steps, env={"MUSTER_SHARED_MEMORY": shared}, status=1)
    assert re.search("rank 0 called broadcast .* from rank 0; rank 1 .* from rank 1", job.stdout)


@each_route
def test_a_tree_of_three_levels_sums_rightly(probe, shared):
    job = probe.launch(22, "sum=host", env={"MUSTER_SHARED_MEMORY": shared})
    assert results(job, "sum=host") == dict.fromkeys(range(22), "253")


@pytest.mark.parametrize("ending", ["", "try-finalize", "await-file=never"])
@pytest.mark.parametrize("odd", ODD)
def test_on_the_gpu_the_job_fails_whatever_the_workers_do(probe, double, odd, ending):
    job = probe.launch(
        3, f"sum=gpu barrier {odd_one_out(3, 'gpu', odd, 'try-')} {ending}", status=1
    )
    assert re.search(account(odd, "ranks 0,2"), job.stderr)
    double.take_reports()


def test_on_the_gpu_no_rank_without_a_launcher_exits_with_0(probe, double):
    ranks = probe.ranks(2, odd_one_out(2, "gpu", "all-reduce,{},4,int32,max", "try-"))
    assert [rank.wait() for rank in ranks] == [1, 1]
    assert all("The ranks disagree" in rank.stderr for rank in ranks)
    double.take_reports()


def test_on_the_gpu_a_transfer_is_compared_too(probe, double):
    steps = "0@try-call=send,gpu,4,int32 1@try-call=receive,gpu,6,int32"
    job = probe.launch(2, steps, status=1)
    assert "rank 0 sends 4 elements to rank 1, which expects 6" in job.stderr
    double.take_reports()
