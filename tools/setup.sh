# shellcheck shell=bash
# Part of ./dev. Each need_* function installs what is missing, and is silent otherwise.

CACHE=${XDG_CACHE_HOME:-$HOME/.cache}/muster
VENV=$CACHE/venv

BAZEL_VERSION=$(<.bazelversion)
declare -A BAZEL_SHA256=(
  [7.7.1-linux-x86_64]=115a1b62be95f29e5821d4dddffba1b058905a48019b499919c285e7f708d5e2
  [7.7.1-linux-arm64]=71df04ec724f1b577f1f47ec9a6b81d13f39683f6c3215cacf45fdaf40b2c5c1
)

say() { echo "dev: $*" >&2; }

die() {
  say "$@"
  exit 1
}

need_build_tools() {
  need_packages g++ pkg-config protobuf-compiler protobuf-compiler-grpc \
    libabsl-dev libc-ares-dev libgflags-dev libgloo-dev libgmock-dev libgoogle-glog-dev \
    libgrpc++-dev libgtest-dev libhwloc-dev liblz4-dev libprotobuf-dev \
    libre2-dev libsqlite3-dev libssl-dev libuv1-dev libyaml-cpp-dev libzstd-dev \
    nlohmann-json3-dev zlib1g-dev
  need_bazel
  need_disk_cache
}

# Outside the checkout, so that a new clone starts warm.
need_disk_cache() {
  [[ -e .bazelrc.local ]] || echo "build --disk_cache=\"$CACHE/bazel-disk-cache\"" >.bazelrc.local
}

need_test_tools() {
  need_packages elfutils iproute2 libmpich-dev libopenmpi-dev mpich nftables openmpi-bin systemd
  need_slurm
  need_packages libwrap0 openssh-client zsh
  need_unpacked sshd openssh-server usr/sbin/sshd
  need_unpacked prometheus prometheus usr/bin/promtool
  need_venv
  need_torch torch pytorch-cpu=2.13 numpy
  need_torch torch-2.4 'pytorch=2.4.1=cpu*' numpy
  need_torch torch-1.13 'pytorch=1.13.1=cpu*' 'numpy<2'
}

need_lint_tools() {
  need_packages clang-format-19 clang-tidy-19 clang-tools-19 git shellcheck
  need_venv
  export BUILDIFIER
  BUILDIFIER=$(PATH=$CACHE/bazel/bin:$PATH command -v buildifier) && return
  find_conda || die "buildifier is missing. Put it on PATH, or install micromamba."
  need_conda_environment buildifier buildifier=8.5.1
  BUILDIFIER=$CACHE/buildifier/bin/buildifier
}

need_bench_tools() {
  need_packages mpich
  need_venv
  need_torch torch pytorch-cpu=2.13 numpy
}

need_packages() {
  if ! command -v apt-get >/dev/null; then
    say "no apt here; assuming that the equivalents of these are installed: $*"
    return
  fi
  local installed package missing=() sudo=()
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package}\n' "$@" 2>/dev/null) || true
  for package; do
    grep -qxF "installed $package" <<<"$installed" || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  say "installing with apt: ${missing[*]}"
  if ((EUID != 0)); then
    # pip, which sets the folder, would hide a question for the password.
    if [[ -n ${MUSTER_BUILD_DIR:-} ]] || ! command -v sudo >/dev/null; then
      die "that takes root. Have them installed, or build from conda-forge; see docs/install.md."
    fi
    sudo=(sudo)
  fi
  # One unreachable source fails the update, though ours may be fine.
  "${sudo[@]}" apt-get update -qq >&2 || true
  "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# The programs are only unpacked. Installing them would start daemons, now and at each boot, and
# could shadow a cluster's own srun. They must match the plug-ins, hence the version.
need_slurm() {
  command -v apt-get >/dev/null || return 0
  need_packages libreadline8 slurm-wlm-basic-plugins
  local version archive folder=$CACHE/slurm
  version=$(dpkg-query -W -f '${Version}' slurm-wlm-basic-plugins)
  grep -qsxF "$version" "$folder/version" && return
  say "unpacking Slurm $version in $folder"
  rm -rf "$folder"
  mkdir -p "$folder"
  if ! (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" \
    munge {slurm-client,slurmctld,slurmd}="$version" >&2); then
    say "the download failed; skipping what needs Slurm"
    return
  fi
  for archive in "$folder"/*.deb; do
    dpkg-deb --extract "$archive" "$folder"
    rm "$archive"
  done
  echo "$version" >"$folder/version"
}

# need_unpacked FOLDER PACKAGE PROGRAM: only unpacks it, like Slurm, since installing it would
# start a server.
need_unpacked() {
  command -v apt-get >/dev/null || return 0
  local folder=$CACHE/$1
  [[ -x $folder/$3 ]] && return
  say "unpacking $2 in $folder"
  rm -rf "$folder"
  mkdir -p "$folder"
  if ! (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$2" >&2); then
    say "the download failed; skipping what needs $2"
    return
  fi
  dpkg-deb --extract "$folder"/*.deb "$folder"
  rm "$folder"/*.deb
}

need_venv() {
  cmp -s tools/requirements.txt "$VENV/requirements.txt" && [[ -x $VENV/bin/python ]] && return
  python3 -c 'import ensurepip' 2>/dev/null || need_packages python3 python3-venv
  say "installing the Python tools in $VENV"
  [[ -x $VENV/bin/python && -x $VENV/bin/pip ]] || python3 -m venv --clear "$VENV"
  "$VENV/bin/pip" install --quiet --disable-pip-version-check -r tools/requirements.txt >&2
  cp tools/requirements.txt "$VENV/"
}

# Sets CONDA.
find_conda() {
  CONDA=$(command -v micromamba || command -v mamba || command -v conda)
}

# The history is written last, so an installation that was interrupted does not count.
has_conda_environment() { grep -qs '^+' "$CACHE/$1/conda-meta/history"; }

# need_conda_environment NAME SPEC...
need_conda_environment() {
  local specs=$CACHE/$1/specs
  if has_conda_environment "$1" && [[ ! -e $specs || $(<"$specs") == "${*:2}" ]]; then return; fi
  find_conda || die "$1 comes from conda-forge. Put micromamba, mamba or conda on PATH."
  say "installing from conda-forge in $CACHE/$1: ${*:2}"
  rm -rf "${CACHE:?}/$1"
  "$CONDA" create --quiet --yes --prefix "$CACHE/$1" \
    --override-channels --channel conda-forge "${@:2}" >&2
  echo "${*:2}" >"$specs"
}

# need_torch NAME SPEC...
need_torch() {
  if find_conda || has_conda_environment "$1"; then
    need_conda_environment "$@"
  else
    say "no micromamba, mamba or conda to install $2 with; skipping what needs it"
  fi
}

# Sets BAZEL.
need_bazel() {
  export BAZEL
  if BAZEL=$(command -v bazel) &&
    [[ $("$BAZEL" --version 2>/dev/null) == "bazel ${BAZEL_VERSION%%.*}."* ]]; then
    return
  fi
  BAZEL=$CACHE/bin/bazel
  mkdir -p "$CACHE/bin"
  if [[ $("$BAZEL" --version 2>/dev/null) != "bazel $BAZEL_VERSION"* ]]; then
    if find_conda; then install_conda_bazel; else install_released_bazel; fi
  fi
  [[ -n ${MUSTER_BUILD_DIR:-} ]] || put_bazel_on_path
}

install_conda_bazel() {
  need_conda_environment bazel "bazel=$BAZEL_VERSION" buildifier=8.5.1 openjdk=21
  # This build has no JDK inside it.
  printf '#!/usr/bin/env bash\nJAVA_HOME=%q exec %q "$@"\n' \
    "$CACHE/bazel/lib/jvm" "$CACHE/bazel/bin/bazel" >"$BAZEL"
  chmod +x "$BAZEL"
}

install_released_bazel() {
  local release
  release=$BAZEL_VERSION-linux-$(uname -m | sed s/aarch64/arm64/)
  [[ -v BAZEL_SHA256[$release] ]] ||
    die "tools/setup.sh has no checksum for Bazel $release. Put Bazel $BAZEL_VERSION on PATH."
  need_packages ca-certificates curl
  say "downloading Bazel $BAZEL_VERSION to $BAZEL"
  curl --fail --location --silent --show-error --output "$BAZEL.part" \
    "https://github.com/bazelbuild/bazel/releases/download/$BAZEL_VERSION/bazel-$release" ||
    die "the download failed. Put Bazel $BAZEL_VERSION or micromamba on PATH."
  sha256sum --check --status <<<"${BAZEL_SHA256[$release]}  $BAZEL.part" ||
    die "$BAZEL.part has the wrong checksum, and was not installed."
  chmod +x "$BAZEL.part"
  mv "$BAZEL.part" "$BAZEL"
}

# So that a plain `bazel build //...` works too. Never replaces another Bazel.
put_bazel_on_path() {
  if command -v bazel >/dev/null; then
    say "the bazel on PATH is not version ${BAZEL_VERSION%%.*}; using $BAZEL"
    return
  fi
  local folder=/usr/local/bin
  [[ -w $folder ]] || folder=$HOME/.local/bin
  if [[ ! -e $folder/bazel ]]; then
    say "linking $folder/bazel to $BAZEL"
    mkdir -p "$folder"
    ln -sf "$BAZEL" "$folder/bazel"
  fi
  [[ :$PATH: == *:$folder:* ]] || say "to run bazel yourself, add $folder to PATH"
}
