# shellcheck shell=bash
# Part of ./dev: `dist-test`, and the bare systems that it runs in.

DIST_TESTS=(packages debian-12 debian-13 conda)

# need_debian_root NAME RELEASE [OPTION...]
need_debian_root() {
  local root=$CACHE/roots/$1
  [[ -e $root.complete ]] && return
  say "making a bare Debian $2 in $root"
  rm -rf "$root"
  mkdir -p "$root"
  # In a namespace, so that its mounts cannot outlive it.
  unshare --mount debootstrap --variant=minbase "${@:3}" "$2" "$root" "$(debian_mirror)" \
    >"$root.log" || die "debootstrap failed; see $root.log"
  touch "$root.complete"
}

test_packages() {
  compgen -G 'dist/*.whl' >/dev/null || die "dist/ has no packages. Run ./dev dist first."
  need_venv
  build_product
  need_debian_root bullseye bullseye --include=python3-venv
  need_debian_root bookworm bookworm --include=python3-venv
  mkdir -p "$PORTABLE"
  need_old_glibc
  CONDA_OVERRIDE_GLIBC=$OLDEST_GLIBC need_conda_environment old-python python=3.9 pip
  MUSTER_DIST=$PWD/dist "$VENV/bin/python" -m pytest --quiet tests/e2e/test_packages.py
}

# test_source_build NAME ROOT UID: runs as_new_user.sh in a copy of the root, which gets only
# micromamba, the last commit, Gloo's source and this machine's way to the network.
test_source_build() {
  local root=$SCRATCH/$1 kept=$CACHE/roots/$1.cache micromamba
  micromamba=$(command -v micromamba) || die "put micromamba on PATH, to be copied to the systems."
  cp -a "$CACHE/roots/$2" "$root"
  mkdir -p "$root"/{given,home/user/.cache} "$kept"
  cp -L /etc/{hosts,resolv.conf} "$root/etc"
  cp -L /etc/ssl/certs/ca-certificates.crt tools/dist/as_new_user.sh "$micromamba" "$root/given"
  git bundle create --quiet "$root/given/muster.bundle" HEAD
  mkdir "$root/given/gloo"
  fetch_gloo_from_debian "$root/given/gloo" || die "Gloo's source could not be fetched."
  (($3 == 0)) || echo "user:x:$3:$3::/home/user:/bin/bash" >>"$root/etc/passwd"
  chown "$3:$3" "$root/home/user" "$kept"
  # Not chroot, in which there can be no user namespaces.
  # shellcheck disable=SC2016
  timeout 2h unshare --mount --pid --fork --kill-child bash -ec '
    mount --bind "$1" "$1" && cd "$1"
    mount --bind "$2" home/user/.cache
    mount --rbind /dev dev && mount --rbind /sys sys && mount -t proc proc proc
    pivot_root . . && umount --lazy . && cd /
    setpriv --reuid "$3" --regid "$3" --clear-groups --reset-env bash /given/as_new_user.sh &
    wait $!' - "$root" "$kept" "$3" </dev/null
  rm -rf "$root"
}

run_dist_test() {
  case $1 in
    packages) test_packages ;;
    debian-12)
      need_debian_root bookworm bookworm --include=python3-venv
      test_source_build "$1" bookworm 0
      ;;
    debian-13)
      need_debian_root trixie trixie --include=python3-venv
      test_source_build "$1" trixie 0
      ;;
    conda)
      need_debian_root bare bullseye
      test_source_build "$1" bare 1000
      ;;
  esac
}

dist_test() {
  (($#)) || set -- "${DIST_TESTS[@]}"
  local name
  for name; do
    [[ " ${DIST_TESTS[*]} " == *" $name "* ]] ||
      die "dist-test has no test '$name'. Choose from: ${DIST_TESTS[*]}"
  done
  ((EUID == 0)) || die "debootstrap takes root. Run this in a container or virtual machine."
  need_packages debootstrap git
  for name; do
    run_dist_test "$name"
    say "dist-test passed: $name"
  done
}
