# shellcheck shell=bash
# Part of ./dev: `dist-test`, and the bare systems that it installs the packages in.

need_debian_root() {
  local root=$CACHE/roots/$1
  [[ -e $root.complete ]] && return
  say "making a bare Debian $1 in $root"
  rm -rf "$root"
  mkdir -p "$root"
  # In a namespace, so that its mounts cannot outlive it.
  unshare --mount debootstrap --variant=minbase --include=python3-venv "$1" "$root" \
    "$(debian_mirror)" >"$root.log" || die "debootstrap failed; see $root.log"
  touch "$root.complete"
}

dist_test() {
  ((EUID == 0)) || die "debootstrap takes root. Run this in a container or virtual machine."
  compgen -G 'dist/*.whl' >/dev/null || die "dist/ has no packages. Run ./dev dist first."
  need_packages debootstrap iproute2
  need_venv
  build_product
  need_debian_root bullseye
  need_debian_root bookworm
  mkdir -p "$PORTABLE"
  need_old_glibc
  CONDA_OVERRIDE_GLIBC=$OLDEST_GLIBC need_conda_environment old-python python=3.9 pip
  MUSTER_DIST=$PWD/dist "$VENV/bin/python" -m pytest --quiet tests/e2e/test_packages.py "$@"
}
