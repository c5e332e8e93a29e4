# shellcheck shell=bash
# Part of ./dev: `sanitize`. Runs the tests on builds with ASan and UBSan, and with TSan.

# sanitize [asan|tsan] [ARGUMENT...]: the arguments are those of `./dev test`.
sanitize() {
  local config configs=(asan tsan) failed=()
  if [[ ${1:-} == [at]san ]]; then
    configs=("$1")
    shift
  fi
  # For the unit tests. TSan would otherwise wait a second at each exit.
  export TSAN_OPTIONS="suppressions='$PWD/tools/sanitize/tsan.txt':atexit_sleep_ms=0"
  for config in "${configs[@]}"; do
    MUSTER_SANITIZER=$config MUSTER_BAZEL_BIN=$("$BAZEL" info "--config=$config" bazel-bin) \
      "$VENV/bin/python" tools/run_tests.py "$@" || failed+=("$config")
  done
  ((${#failed[@]} == 0)) || die "tests failed under: ${failed[*]}"
  say "the tests passed under: ${configs[*]}"
}
