# shellcheck shell=bash
# Part of ./dev: `dist`.

# make_tarball STAGE VERSION
make_tarball() {
  local name=muster-$2-linux-x86_64
  cp -a "$1" "$SCRATCH/$name"
  install -D -m 644 -t "$SCRATCH/$name/share/muster/systemd" deploy/systemd/*
  # No entries for folders: unpacking them would replace the user's folders that are symlinks.
  (cd "$SCRATCH" && find "$name" -type f | sort | tar --create --gzip --owner=0 --group=0 \
    --numeric-owner "--mtime=@$SOURCE_DATE_EPOCH" --files-from -) >"dist/$name.tar.gz"
}

# make_deb STAGE VERSION. It starts nothing: a master needs its secret first.
make_deb() {
  local root=$SCRATCH/deb
  mkdir -p "$root"/{DEBIAN,etc/muster/jobs}
  cp -a "$1" "$root/usr"
  mkdir "$root/usr/lib/python3"
  mv "$root/usr/lib/python" "$root/usr/lib/python3/dist-packages"
  mv "$root"/usr/share/zsh/{site-functions,vendor-completions}
  install -D -m 644 -t "$root/usr/lib/systemd/system" deploy/systemd/muster-*
  install -D -m 644 -t "$root/usr/share/doc/muster/examples" deploy/systemd/job.env
  install -m 644 NOTICE "$root/usr/share/doc/muster/copyright"
  install -m 755 tools/dist/debian/{postinst,prerm} "$root/DEBIAN"
  VERSION=$2 GLIBC=$OLDEST_GLIBC SIZE=$(du -sk "$root/usr" | cut -f 1) \
    perl -pe 's/@(\w+)@/$ENV{$1}/g' tools/dist/debian/control >"$root/DEBIAN/control"
  dpkg-deb --root-owner-group -Zxz --build "$root" "dist/muster_$2_amd64.deb" >/dev/null
}

# make_wheel STAGE. auditwheel refuses it if any file needs a newer glibc.
make_wheel() {
  local wheel
  wheel=$("$VENV/bin/python" tools/dist/make_wheel.py "$1" "$SCRATCH")
  PATH=$VENV/bin:$PATH auditwheel repair --plat "manylinux_${OLDEST_GLIBC/./_}_x86_64" \
    --only-plat --wheel-dir dist "$SCRATCH/$wheel" 2>"$SCRATCH/log" ||
    die "auditwheel refused the wheel: $(<"$SCRATCH/log")"
}

dist() {
  local stage=$SCRATCH/stage version
  umask 022
  export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
  need_venv
  build_portable
  stage_product "$stage"
  {
    debian_notices liblz4-dev libzstd-dev
    notice Gloo "$GLOO/LICENSE"
  } >>"$stage/share/doc/muster/THIRD_PARTY_NOTICES"
  [[ ! -e $SCRATCH/missing-notices ]] || die "packages must have all notices; see above."
  version=$("$stage/bin/muster" --version | sed -n '1s/.* //p')
  mkdir -p dist
  rm -f dist/muster[-_]* dist/SHA256SUMS
  make_tarball "$stage" "$version"
  make_deb "$stage" "$version"
  make_wheel "$stage"
  (cd dist && sha256sum muster[-_]* >SHA256SUMS && du -h muster[-_]*)
}
