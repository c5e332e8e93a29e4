#!/usr/bin/env bash
# What a new user does on a bare system, for `./dev dist-test`, which fills /given.
set -euo pipefail
export HOME=/home/user LANG=C.UTF-8 MUSTER_GLOO_SOURCE=/given/gloo
export MAMBA_ROOT_PREFIX=$HOME/.cache/micromamba
export {SSL_CERT_FILE,MAMBA_SSL_VERIFY,PIP_CERT}=/given/ca-certificates.crt
cd

step() { printf '\n== %s s: %s\n' "$SECONDS" "$*" && "$@"; }

# The user's own git and pip, which must not help the build.
/given/micromamba create --yes --prefix ~/own --override-channels --channel conda-forge \
  git python pip >/dev/null
mkdir bin
ln -s ~/own/bin/git /given/micromamba bin
PATH=$PATH:~/bin
git clone --quiet --config advice.detachedHead=false /given/muster.bundle muster

step muster/dev demo
step muster/dev test
[[ -z $(ls -A /usr/local/bin) ]] || { echo "./dev has put files in /usr/local/bin" && exit 1; }

step own/bin/pip install "git+file://$HOME/muster"
# What pip has installed must not need the build's libraries.
[[ $(ldd own/bin/muster own/lib/libmuster.so) != *.cache/* ]] ||
  { echo "the installation uses the cache" && exit 1; }
echo 'import muster; muster.init(); assert muster.all_reduce(muster.get_rank()) == 3' >sum.py
PATH=~/own/bin:$PATH
step muster check --nproc-per-node 3 --device cpu
step muster run --nproc-per-node 3 sum.py
echo "== $SECONDS s: done"
