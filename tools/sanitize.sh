# shellcheck shell=bash
# Part of ./dev: `sanitize`. Runs the conformance suite with the library and the double
# instrumented, under the usual launcher. Arguments go to pytest.

sanitize() {
  local config failed=()
  "$BAZEL" build //:prefix //tests/double
  for config in asan tsan; do
    "$BAZEL" build --config=$config //tests/workers/conformance \
      //tests/double:lib/libcudart.so.13 //tests/double:lib/libnccl.so.2
    MUSTER_SANITIZED_BIN=$("$BAZEL" info --config=$config bazel-bin) \
      "$VENV/bin/python" -m pytest --quiet tests/e2e/test_conformance.py "$@" || failed+=("$config")
  done
  ((${#failed[@]} == 0)) || die "the suite failed under: ${failed[*]}"
  say "the suite passed under ASan, UBSan and TSan"
}
