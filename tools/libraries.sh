# shellcheck shell=bash
# Part of ./dev: takes the compiler and the libraries from the system or from conda-forge, and tells
# Bazel where they are.

SYSTEM_PACKAGES=(g++ patch pkg-config protobuf-compiler protobuf-compiler-grpc
  libabsl-dev libc-ares-dev libgflags-dev libgloo-dev libgmock-dev libgoogle-glog-dev
  libgrpc++-dev libgtest-dev libhwloc-dev liblz4-dev libprotobuf-dev
  libre2-dev libsqlite3-dev libssl-dev libuv1-dev libyaml-cpp-dev libzstd-dev
  nlohmann-json3-dev zlib1g-dev)
OLDEST_GXX=12
OLDEST_GRPC=1.51

# conda-forge's name for this processor's Linux.
CONDA_PLATFORM=linux-$(uname -m | sed s/x86_64/64/)
CONDA_PACKAGES=(gxx conda-gcc-specs binutils "sysroot_$CONDA_PLATFORM=2.17" patch patchelf pkgconf
  libgrpc libprotobuf libabseil glog gtest gmock libhwloc libsqlite libuv yaml-cpp nlohmann_json
  lz4-c zlib zstd)
CONDA_LIBRARIES=$CACHE/conda-build

has_system_libraries() {
  local gxx
  [[ -z $(missing_packages "${SYSTEM_PACKAGES[@]}") ]] && gxx=$(g++ -dumpversion 2>/dev/null) &&
    ((${gxx%%.*} >= OLDEST_GXX)) && pkg-config --atleast-version=$OLDEST_GRPC grpc++ 2>/dev/null
}

apt_offers_libraries() {
  update_apt
  apt-get --simulate satisfy "g++ (>= 4:$OLDEST_GXX)" "libgrpc++-dev (>= $OLDEST_GRPC)" \
    "${SYSTEM_PACKAGES[@]}" &>/dev/null
}

# Sets LIBRARIES, unless the user has. What is installed comes first, then what needs no password.
choose_libraries() {
  [[ -z $LIBRARIES ]] || return 0
  if has_system_libraries; then
    LIBRARIES=system
  elif has_conda_environment conda-build; then
    LIBRARIES=conda
  elif can_install && { ((EUID == 0)) || ! find_conda; } && apt_offers_libraries; then
    LIBRARIES=system
  elif find_conda; then
    LIBRARIES=conda
  else
    die "the build needs g++ $OLDEST_GXX and gRPC $OLDEST_GRPC or later, and other libraries. Either:
  - put micromamba, mamba or conda on PATH, which takes no root, or
  - on Debian 12 or later, have root run: apt install ${SYSTEM_PACKAGES[*]}"
  fi
}

# Each of these two adds to OPTIONS, and sets VERSIONS to a text that changes with the libraries.
use_system_libraries() {
  need_packages "${SYSTEM_PACKAGES[@]}"
  has_system_libraries || die "PATH has no g++ $OLDEST_GXX, or pkg-config finds no gRPC" \
    "$OLDEST_GRPC. Build from conda-forge: give ./dev --conda, or pip --config-settings libraries=conda."
  VERSIONS=$(dpkg-query -W 'g++*' 'libstdc++*-dev' "${SYSTEM_PACKAGES[@]}" 2>/dev/null |
    grep -E '^(g\+\+|lib|protobuf|nlohmann).*[[:space:]].') || true
  # A Gloo with this header has the faults that tools/dist/gloo.patch mends.
  if [[ -e /usr/include/gloo/transport/tcp/listener.h ]]; then
    need_gloo_source
    OPTIONS+=("--repo_env=MUSTER_GLOO=$GLOO")
  fi
}

use_conda_libraries() {
  local path=$CONDA_LIBRARIES/bin:/usr/bin:/bin
  # Gloo's source first, since fetching it may fail. The environment takes minutes, and provides the
  # `patch` that the source needs.
  find_gloo_source
  need_conda_environment conda-build "${CONDA_PACKAGES[@]}"
  PATH=$PATH:$CONDA_LIBRARIES/bin need_gloo_source
  VERSIONS=$(ls "$CONDA_LIBRARIES/conda-meta")
  OPTIONS+=(--config=conda "--action_env=PATH=$path" "--repo_env=PATH=$path"
    "--repo_env=CC=$CONDA_LIBRARIES/bin/gcc" "--repo_env=MUSTER_CONDA=$CONDA_LIBRARIES"
    "--repo_env=MUSTER_GLOO=$GLOO")
}

need_build_tools() {
  choose_libraries
  # Outside the checkout, so that a new clone starts warm.
  OPTIONS=("--disk_cache=$CACHE/bazel-disk-cache")
  "use_${LIBRARIES}_libraries"
  need_bazel
  # Bazel does not see the headers change, and would link old objects with new libraries.
  local stamp
  stamp=MUSTER_VERSIONS=$(cksum <<<"$VERSIONS" | cut -d ' ' -f 1)
  OPTIONS+=("--action_env=$stamp" "--repo_env=$stamp")
  {
    echo "# Written by ./dev. Your own options go in .bazelrc.local."
    printf 'build "%s"\n' "${OPTIONS[@]}"
  } >.bazelrc.libraries
}
