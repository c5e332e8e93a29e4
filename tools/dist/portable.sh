# shellcheck shell=bash
# Part of ./dev: builds a product that needs nothing but glibc 2.17.

OLDEST_GLIBC=2.17
PORTABLE=$CACHE/portable

# need_debian_source FOLDER PACKAGE: the source of the installed version, whose headers we use.
# The lists of sources are kept apart, so that the machine's are not changed.
need_debian_source() {
  local wanted work=$PORTABLE/apt
  wanted=$(dpkg-query -W -f '${source:Package}=${source:Version}' "$2")
  grep -qsxF "$wanted" "$PORTABLE/$1.version" && return
  say "fetching the source of $wanted"
  rm -rf "$work" "${PORTABLE:?}/$1"
  mkdir -p "$work/lists/partial"
  # shellcheck disable=SC2016
  apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' \
    'Created-By: Packages' 'Origin: Debian' | sort -u >"$work/sources.list"
  local apt=(apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)")
  (cd "$work" && "${apt[@]}" update && "${apt[@]}" source --download-only "$wanted") >&2 ||
    die "Debian no longer has $wanted, or cannot be reached. Upgrade $2, and try again."
  dpkg-source --no-check --no-copy --extract "$work"/*.dsc "$PORTABLE/$1" >/dev/null
  rm -r "$work"
  # Their own BUILD files would load rule sets that we do not download.
  find "$PORTABLE/$1" -type f \( -name BUILD -o -name BUILD.bazel \) -delete
  echo "$wanted" >"$PORTABLE/$1.version"
}

# Installs the oldest glibc that we support, and a C++ runtime that was built for it.
need_old_glibc() {
  need_conda_environment old-glibc "sysroot_linux-64=$OLDEST_GLIBC" \
    libstdcxx-devel_linux-64=12 libgcc-devel_linux-64=12
  ln -sfn "$CACHE"/old-glibc/x86_64-conda-linux-gnu/sysroot "$PORTABLE/sysroot"
  ln -sfn "$CACHE"/old-glibc/lib/gcc/x86_64-conda-linux-gnu/12.* "$PORTABLE/gcc"
}

# Sets PRODUCT.
build_portable() {
  if ! grep -qsx VERSION_CODENAME=bookworm /etc/os-release || [[ $(uname -m) != x86_64 ]]; then
    die "the packages are built on Debian 12 for x86-64. Elsewhere, use ./dev install PREFIX."
  fi
  need_build_tools
  need_packages dpkg-dev xz-utils
  mkdir -p "$PORTABLE"
  need_old_glibc
  need_debian_source abseil libabsl-dev
  need_debian_source protobuf libprotobuf-dev
  need_gloo_source
  find_glog_source || die "the packages need the source of glog $GLOG_VERSION."
  build_apart portable "--repo_env=MUSTER_PORTABLE=$PORTABLE" "--repo_env=MUSTER_GLOO=$GLOO"
}
