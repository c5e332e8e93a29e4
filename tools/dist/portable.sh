# shellcheck shell=bash
# Part of ./dev: builds a product that needs nothing but glibc 2.17.

OLDEST_GLIBC=2.17
PORTABLE=$CACHE/portable

# Debian 13's. Debian 12 has Gloo only as a shared library, for glibc 2.34.
GLOO_ARCHIVE=pool/main/g/gloo/gloo_0.0~git20231202.5354032.orig.tar.xz
GLOO_SHA256=66d6fadb7b07cfcff08f74ae2acfab504e780d6b7536ee74d2011718cda25030

debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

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
  # Their own would load rule sets that we do not download.
  find "$PORTABLE/$1" -type f \( -name BUILD -o -name BUILD.bazel \) -delete
  echo "$wanted" >"$PORTABLE/$1.version"
}

need_gloo_source() {
  local archive=$PORTABLE/gloo.tar.xz
  if ! sha256sum --check --status <<<"$GLOO_SHA256  $archive" 2>/dev/null; then
    say "fetching the source of Gloo"
    /usr/lib/apt/apt-helper -qq -o "APT::Sandbox::User=$(id -un)" download-file \
      "$(debian_mirror)$GLOO_ARCHIVE" "$archive" "SHA256:$GLOO_SHA256" >&2 ||
      die "the download failed. Put $GLOO_ARCHIVE of a Debian mirror at $archive."
  fi
  cmp -s tools/dist/gloo.patch "$PORTABLE/gloo/applied.patch" && return
  mkdir -p "$PORTABLE/unpacked"
  tar --extract --file "$archive" --directory "$PORTABLE/unpacked"
  patched_gloo "$PORTABLE/unpacked" "$PORTABLE/gloo"
  rm -r "$PORTABLE/unpacked"
  cp tools/dist/gloo.patch "$PORTABLE/gloo/applied.patch"
}

# With the C++ runtime that was built for it.
need_old_glibc() {
  need_conda_environment old-glibc "sysroot_linux-64=$OLDEST_GLIBC" \
    libstdcxx-devel_linux-64=12 libgcc-devel_linux-64=12
  ln -sfn "$CACHE"/old-glibc/x86_64-conda-linux-gnu/sysroot "$PORTABLE/sysroot"
  ln -sfn "$CACHE"/old-glibc/lib/gcc/x86_64-conda-linux-gnu/12.* "$PORTABLE/gcc"
}

# Sets PRODUCT.
build_portable() {
  if ! command -v apt-get >/dev/null || [[ $(uname -m) != x86_64 ]]; then
    die "the packages are built on Debian 12 for x86-64. Elsewhere, use ./dev --conda install PREFIX."
  fi
  need_build_tools
  need_packages dpkg-dev patch xz-utils
  mkdir -p "$PORTABLE"
  need_old_glibc
  need_debian_source abseil libabsl-dev
  need_debian_source protobuf libprotobuf-dev
  need_gloo_source
  build_apart portable "--repo_env=MUSTER_PORTABLE=$PORTABLE" "--repo_env=MUSTER_GLOO=$PORTABLE/gloo"
}
