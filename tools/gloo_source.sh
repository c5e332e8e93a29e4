# shellcheck shell=bash
# Part of ./dev: Gloo's source, for systems that have no package of it that we can use.

GLOO=$CACHE/gloo
GLOO_SOURCE=
GLOO_COMMIT=5354032ea08eadd7fc4456477f7f7c6308818509
GLOO_REPOSITORY=https://github.com/pytorch/gloo.git
# The same commit, in Debian 13.
GLOO_ARCHIVE=pool/main/g/gloo/gloo_0.0~git20231202.5354032.orig.tar.xz
GLOO_ARCHIVE_SHA256=66d6fadb7b07cfcff08f74ae2acfab504e780d6b7536ee74d2011718cda25030
# The checksum of the files that we use, wherever they were fetched from.
GLOO_SHA256=a3dcb2d2581728158f8941b1ef3476e4fcae837015a8d9ca34fd6411503c145d

is_pinned_gloo() {
  (cd "$1" && find -L LICENSE gloo -type f -print0 | LC_ALL=C sort -z | xargs -0r sha256sum |
    sha256sum | grep -q "^$GLOO_SHA256 ") 2>/dev/null
}

# fetch_gloo_from_debian FOLDER. Machines that reach nothing else often reach their mirror.
fetch_gloo_from_debian() {
  local mirror helper=(/usr/lib/apt/apt-helper -qq -o "APT::Sandbox::User=$(id -un)")
  has_apt && mirror=$(debian_mirror) && [[ -n $mirror ]] || return
  "${helper[@]}" -o Acquire::Retries=0 -o Acquire::http::Timeout=10 download-file \
    "$mirror$GLOO_ARCHIVE" "$1/source.tar.xz" "SHA256:$GLOO_ARCHIVE_SHA256" >&2 || return
  "${helper[@]}" cat-file "$1/source.tar.xz" | tar --extract --no-same-owner --directory "$1"
}

# fetch_gloo_with_git FOLDER
fetch_gloo_with_git() {
  local git=git
  if ! command -v git >/dev/null; then
    find_conda || return
    need_conda_environment git git
    git=$CACHE/git/bin/git
  fi
  "$git" init --quiet "$1" &&
    GIT_TERMINAL_PROMPT=0 timeout 30 "$git" -C "$1" fetch --quiet --depth 1 \
      "$GLOO_REPOSITORY" "$GLOO_COMMIT" >&2 &&
    "$git" -C "$1" -c core.autocrlf=false checkout --quiet FETCH_HEAD
}

has_patched_gloo() { cmp -s tools/dist/gloo.patch "$GLOO/applied.patch"; }

# Sets GLOO_SOURCE to a verified copy, if one is needed.
find_gloo_source() {
  if has_patched_gloo || [[ -n $GLOO_SOURCE ]]; then return; fi
  local source=${MUSTER_GLOO_SOURCE:-$SCRATCH/gloo}
  local remedy="set MUSTER_GLOO_SOURCE to a folder made with:
  git clone $GLOO_REPOSITORY && git -C gloo checkout ${GLOO_COMMIT::7}"
  if [[ -z ${MUSTER_GLOO_SOURCE:-} ]]; then
    say "fetching the source of Gloo"
    mkdir "$source"
    fetch_gloo_from_debian "$source" || fetch_gloo_with_git "$source" ||
      die "Gloo's source could not be fetched. Without a network, $remedy"
  fi
  is_pinned_gloo "$source" ||
    die "${MUSTER_GLOO_SOURCE:-what was fetched} is not Gloo's commit ${GLOO_COMMIT::7}, unchanged." \
      "Please $remedy"
  GLOO_SOURCE=$source
}

# Puts it in $GLOO, with our patch.
need_gloo_source() {
  has_patched_gloo && return
  find_gloo_source
  rm -rf "$GLOO"
  mkdir -p "$GLOO"
  cp -RL --no-preserve=mode "$GLOO_SOURCE"/{gloo,LICENSE} "$GLOO"
  patch --silent --directory "$GLOO" --strip 1 <tools/dist/gloo.patch >&2
  cp tools/dist/gloo.patch "$GLOO/applied.patch"
}
