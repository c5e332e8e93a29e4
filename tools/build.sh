# shellcheck shell=bash
# Part of ./dev: builds the product from the distribution's libraries, or from conda-forge's.

CONDA_PACKAGES=(gxx=12 conda-gcc-specs binutils "sysroot_linux-64=2.17" patch patchelf
  libgrpc=1.51 libprotobuf=3.21 glog=0.6 libhwloc libsqlite libuv yaml-cpp nlohmann_json lz4-c
  zlib zstd)
CONDA_LIBRARIES=$CACHE/conda-build

# MUSTER_BUILD_DIR, which pip's back end sets, holds the output of a build that is not repeated.

# bazel_apart NAME COMMAND ARGUMENT...: Bazel in an output folder of its own, since other
# compilers or libraries would otherwise discard the usual build.
bazel_apart() {
  local folder=${MUSTER_BUILD_DIR:-$CACHE/builds/$(pwd | cksum | cut -d ' ' -f 1)}/$1
  "$BAZEL" "--output_base=$folder" --max_idle_secs=30 "$2" \
    --experimental_convenience_symlinks=ignore "${@:3}"
}

# build_apart NAME OPTION...: sets PRODUCT.
build_apart() {
  bazel_apart "$1" build --show_result=0 "${@:2}" //:prefix
  PRODUCT=$(bazel_apart "$1" info "${@:2}" bazel-bin)/prefix
}

# patched_gloo SOURCE COPY
patched_gloo() {
  rm -rf "$2"
  mkdir -p "$2"
  cp -R "$1/gloo" "$1/LICENSE" "$2"
  patch --silent --directory "$2" --strip 1 <tools/dist/gloo.patch >&2 ||
    die "$1 does not take tools/dist/gloo.patch. Use Gloo's commit 5354032."
}

build_with_conda() {
  need_conda_environment conda-build "${CONDA_PACKAGES[@]}"
  need_bazel
  need_disk_cache
  local gloo='' path=$CONDA_LIBRARIES/bin:/usr/bin:/bin
  if [[ -n ${MUSTER_GLOO_SOURCE:-} ]]; then
    gloo=$CACHE/gloo
    PATH=$path patched_gloo "$MUSTER_GLOO_SOURCE" "$gloo"
  else
    say "conda-forge has no Gloo, so this build has no collectives on host memory; see docs/install.md"
  fi
  build_apart conda --config=conda "--action_env=PATH=$path" "--repo_env=PATH=$path" \
    "--repo_env=CC=$CONDA_LIBRARIES/bin/gcc" "--repo_env=MUSTER_CONDA=$CONDA_LIBRARIES" \
    "--repo_env=MUSTER_GLOO=$gloo"
}

# Sets PRODUCT to the folder that holds it.
build_product() {
  if [[ $LIBRARIES == conda ]]; then
    build_with_conda
    return
  fi
  need_build_tools
  if [[ -n ${MUSTER_BUILD_DIR:-} ]]; then
    build_apart system
  else
    "$BAZEL" build //:prefix
    # shellcheck disable=SC2034
    PRODUCT=bazel-bin/prefix
  fi
}
