# shellcheck shell=bash
# Part of ./dev: `fuzz`. Corpora and findings stay in the cache, from run to run.

FUZZ_TARGETS=(tcpstore pmi framing records hosts flags error_files input_paths pipelines manifests
  call_reports rank_maps)

# fuzz_one PROGRAM SECONDS TARGET
fuzz_one() {
  local folder=$CACHE/fuzz/$3
  mkdir -p "$folder/corpus"
  if FUZZ_TARGET=$3 FUZZ_CORPUS=$folder/corpus "$1" -max_total_time="$2" -timeout=30 \
    -max_len=4096 -artifact_prefix="$folder/" "$folder/corpus" >"$folder/log" 2>&1; then
    say "$3: $(tail -n 1 "$folder/log")"
  else
    say "$3 has a finding; see $folder/log"
    return 1
  fi
}

# fuzz [SECONDS [TARGET...]]
fuzz() {
  local seconds=${1:-600} targets=("${@:2}") bazel program
  [[ $seconds =~ ^[1-9][0-9]*$ ]] || die "say for how many seconds, as in: ./dev fuzz 60 hosts"
  ((${#targets[@]})) || targets=("${FUZZ_TARGETS[@]}")
  need_packages clang-19 libclang-rt-19-dev
  # A change of compiler would otherwise discard the usual build.
  bazel=("$BAZEL" "--output_base=$("$BAZEL" info output_base)-fuzz" --max_idle_secs=60)
  "${bazel[@]}" build --config=fuzz //tests/fuzz:fuzzer
  program=$("${bazel[@]}" info --config=fuzz bazel-bin)/tests/fuzz/fuzzer
  export CACHE
  export -f say fuzz_one
  printf '%s\n' "${targets[@]}" |
    xargs -P "$(nproc)" -n 1 bash -c 'fuzz_one "$@"' fuzz "$program" "$seconds"
}
