"""The binary is linked to start fast, and has given up nothing for it."""

import re

from harness import needs_system_libraries, run, sanitizer


@needs_system_libraries
@sanitizer.skip("its runtime is one more library")
def test_it_needs_only_the_c_library(muster):
    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", muster).stdout)
    assert {name.split(".")[0] for name in needed if not name.startswith("ld-")} == {"libc", "libm"}


def test_it_is_hardened(muster):
    facts = run("readelf", "--wide", "--dynamic", "--segments", muster).stdout
    assert re.search(r"FLAGS_1.* NOW .*PIE", facts)
    assert "GNU_RELRO" in facts
    assert re.search(r"GNU_STACK.* RW ", facts)


@needs_system_libraries
def test_it_parses_no_protobuf_descriptors_at_start(muster):
    symbols = run("nm", muster).stdout
    assert "MessageLite" in symbols
    assert "AddDescriptors" not in symbols and "DescriptorPool" not in symbols


@needs_system_libraries
def test_the_log_can_show_a_stack_trace(muster):
    def log(**variables):
        return run(muster, "run", "--no-python", "true", env={"GLOG_v": 1, **variables}).stderr

    place = re.search(r" (\w+\.cc:\d+)\] to the master", log())[1]
    assert re.search(r"@ +0x\w+ +muster::Loop::Run", log(GLOG_log_backtrace_at=place))
