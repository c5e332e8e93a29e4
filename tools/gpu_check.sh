# shellcheck shell=bash
# Part of ./dev: `gpu-check`. docs/guide/gpu-check.md describes the folder.

GPU_CHECK_TARGETS=(launcher:muster tests/workers/conformance:conformance tests/workers:probe
  tools/gpu_check:bandwidth tools/gpu_check:survey worker/check:check-worker)

make_gpu_check() {
  "$BAZEL" build "${GPU_CHECK_TARGETS[@]/#///}" //:prefix
  pack_gpu_check "$1"
  say "made $1 ($(du -sm "$1" | cut -f1) MB). Copy it to a machine with GPUs, and start ./run in it."
}

# Fills the folder $1 from what has been built.
pack_gpu_check() {
  local folder=$1 target
  # Only what an earlier call made is replaced.
  [[ ! -e $folder || -e $folder/runtime/origin || (-d $folder && -z $(ls -A "$folder")) ]] ||
    die "$folder is in use. Name a folder that is new or empty."
  rm -rf "${folder:?}"/{bin,lib,runtime}
  mkdir -p "$folder"/{bin,lib,runtime}
  # glibc's version, and where a machine has its loader.
  local loader
  loader=$(readelf -p .interp bazel-bin/launcher/muster | grep -o '/.*')
  echo "$(getconf GNU_LIBC_VERSION | cut -d' ' -f2) $loader" >"$folder/runtime/origin"
  install "$loader" "$folder/runtime/ld.so"
  # These are part of libc itself here, but NCCL still asks for them by name.
  for target in libdl.so.2 libpthread.so.0 librt.so.1; do
    install "$(dirname "$(realpath "$loader")")/$target" "$folder/runtime/"
  done
  for target in "${GPU_CHECK_TARGETS[@]}"; do
    install --strip "bazel-bin/${target/://}" "$folder/bin/"
    pack_libraries "bazel-bin/${target/://}" "$folder"
  done
  mkdir -p "$folder/lib/python/muster"
  install -m 644 bazel-bin/prefix/lib/python/muster/*.py "$folder/lib/python/muster"
  install -m 644 tools/gpu_check/torch_tensors.py "$folder/lib/python"
  install tools/gpu_check/run.sh "$folder/run"
  install -m 644 docs/guide/gpu-check.md "$folder/README.md"
}

# pack_libraries PROGRAM FOLDER. The C and C++ runtimes go apart, since a machine's own are
# better where they are new enough: its NCCL and its driver may need them.
pack_libraries() {
  local name file place
  while read -r name _ file _; do
    [[ -f $file ]] || die "$1 needs $name, which is missing."
    case $name in
      libc.so* | libm.so* | libdl.so* | libpthread.so* | librt.so* | libutil.so* | \
        libstdc++.so* | libgcc_s.so*) place=runtime ;;
      *) place=lib ;;
    esac
    install "$file" "$2/$place/$name"
    # conda-forge's C++ runtime comes with large debugging symbols.
    [[ $name != libstdc++.so* ]] || strip --strip-debug "$2/$place/$name"
  done < <(ldd "$1" | grep -F ' => ')
}
