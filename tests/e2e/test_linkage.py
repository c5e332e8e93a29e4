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


def test_messages_can_be_printed_though_their_descriptors_load_late(muster):
    job = run(muster, "run", "--no-python", "true", env={"GLOG_v": 1})
    assert re.search(r'to the master: .*hello {.* host: "testhost"', job.stderr)
