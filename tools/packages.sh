# shellcheck shell=bash
# Part of ./dev: installs packages from apt and from conda-forge.

# Under pip, which sets MUSTER_BUILD_DIR, apt is never run.
has_apt() { [[ -z ${MUSTER_BUILD_DIR:-} ]] && command -v apt-get >/dev/null; }

can_install() { has_apt && { ((EUID == 0)) || command -v sudo >/dev/null; }; }

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

# One unreachable source fails the update, though ours may be fine.
update_apt() {
  [[ -n ${APT_UPDATED:-} ]] || as_root apt-get update -qq >&2 || true
  APT_UPDATED=yes
}

# Prints those of the given packages that are neither installed nor provided by one that is.
missing_packages() {
  local installed package
  installed=$(dpkg-query -W -f '${db:Status-Status} ${Package} ${Provides} \n' 2>/dev/null |
    grep '^installed ' | tr , ' ') || true
  for package; do [[ $installed == *" $package "* ]] || echo "$package"; done
}

install_packages() {
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]})) || return 0
  if ! can_install; then
    say "these packages are missing, and cannot be installed from here: ${missing[*]}"
    return 1
  fi
  say "installing with apt: ${missing[*]}"
  update_apt
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

need_packages() { install_packages "$@" || die "have root install them; see docs/guide/install.md."; }

# need_unpacked FOLDER PACKAGE...: installs only the libraries that they need. Installing a server
# would start it, now and at each boot, and could shadow a cluster's own programs.
need_unpacked() {
  local folder=$CACHE/$1 wanted archive libraries
  wanted="$(cat /etc/debian_version) ${*:2}"
  if ! grep -qsxF "$wanted" "$folder/packages"; then
    say "unpacking ${*:2} in $folder"
    rm -rf "$folder"
    mkdir -p "$folder"
    ! can_install || update_apt
    (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "${@:2}" >&2) || return
    for archive in "$folder"/*.deb; do
      dpkg-deb --extract "$archive" "$folder"
      dpkg-deb --field "$archive" Depends | tr , '\n' | awk '/^ ?lib/ && !/libjs/ { print $1 }'
      rm "$archive"
    done >"$folder/libraries"
    echo "$wanted" >"$folder/packages"
  fi
  mapfile -t libraries < <(sort -u "$folder/libraries")
  # The tests take the folder as a sign that its programs run.
  install_packages "${libraries[@]}" || { rm -r "$folder" && false; }
}

# Empty on a system that is not Debian.
debian_mirror() {
  # shellcheck disable=SC2016
  apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' | sed -n 1p
}

# Sets CONDA. A conda that is only a shell function leaves its path in a variable.
find_conda() {
  CONDA=$(command -v micromamba || command -v mamba || command -v conda ||
    command -v "${MAMBA_EXE:-}" || command -v "${CONDA_EXE:-}")
}

# The history is written last, so an installation that was interrupted does not count.
has_conda_environment() { grep -qs '^+' "$CACHE/$1/conda-meta/history"; }

# need_conda_environment NAME SPEC...
need_conda_environment() {
  local specs=$CACHE/$1/specs
  if has_conda_environment "$1" && [[ ! -e $specs || $(<"$specs") == "${*:2}" ]]; then return; fi
  find_conda || die "this needs conda-forge's $2. Put micromamba, mamba or conda on PATH."
  say "installing from conda-forge in $CACHE/$1: ${*:2}"
  rm -rf "${CACHE:?}/$1"
  # Not --quiet, under which micromamba fails without a word.
  "$CONDA" create --yes --prefix "$CACHE/$1" --override-channels --channel conda-forge "${@:2}" \
    &>"$SCRATCH/conda.log" ||
    die "that failed. Check that conda-forge can be reached:"$'\n'"$(tail -n 20 "$SCRATCH/conda.log")"
  echo "${*:2}" >"$specs"
}
