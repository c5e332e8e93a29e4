#!/usr/bin/env bash
# Tests muster's library on this machine's GPUs. See README.md beside this file.
set -uo pipefail

usage() {
  cat <<'END'
Usage: run [OPTION...]

Tests muster and its library on this machine's GPUs, and times the library beside plain NCCL.

  --nccl FILE      this libnccl.so.2 (default: the first that is found and works)
  --cudart FILE    the same for the CUDA runtime, libcudart.so.N
  --python FILE    a Python that has PyTorch for CUDA (default: python3)
  --ranks "N..."   the sizes of the jobs (default: 1 2 3 5, and one rank for each GPU)
  --quick          leave out the large objects, and buffers of over 64 KiB in the table
  --own-runtime    use this folder's glibc and libstdc++, even if the machine's are new enough
END
}

die() {
  echo "gpu-check: $*" >&2
  exit 1
}

python=python3 nccl='' cudart='' sizes='' quick='' own_runtime=''
while (($#)); do
  case $1 in
    --nccl | --cudart)
      [[ -f ${2-} ]] || die "$1 takes a file, and '${2-}' is not one."
      printf -v "${1#--}" %s "$(readlink -f "$2")"
      shift
      ;;
    --ranks)
      [[ ${2-} =~ ^[1-9][0-9]*( [1-9][0-9]*)*$ ]] || die "--ranks takes numbers, as in \"2 4\"."
      sizes=$2
      shift
      ;;
    --python)
      [[ -x ${2-} ]] || die "--python takes a program, and '${2-}' is not one."
      python=$2
      shift
      ;;
    --quick) quick=yes ;;
    --own-runtime) own_runtime=yes ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift
done

here=$(dirname "$(readlink -f "$0")")
work=$(mktemp -d) || die "set TMPDIR to a folder that can be written."
# Killing a launcher ends its workers too.
trap 'jobs -pr | xargs -r kill; wait; rm -rf "$work"' EXIT
# The loader's lists of paths cannot hold every character, so they name links.
ln -s "$here/bin" "$here/lib" "$here/runtime" "$work"
mkdir "$work/chosen"

# All ranks are on this machine. A setting of the user's wins.
export NCCL_SOCKET_IFNAME=${NCCL_SOCKET_IFNAME-lo} NCCL_IB_DISABLE=${NCCL_IB_DISABLE-1}
export MUSTER_TIMEOUT=${MUSTER_TIMEOUT-120} OMP_NUM_THREADS=1
# Clear variables such as those of a surrounding job.
unset NCCL_COMM_ID "${!PET_@}" "${!SLURM_@}" "${!GTEST_@}"

# Sets `load`, the command that starts one of our programs. It changes no variable, so the
# machine's own programs never see our libraries.
choose_runtime() {
  local needed loader found
  read -r needed loader <"$here/runtime/origin"
  found=$(getconf GNU_LIBC_VERSION 2>/dev/null)
  found=${found#glibc }
  local path=$work/chosen:$work/lib
  local rest=${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}:/usr/local/nvidia/lib64
  load=("$loader" --library-path "$path$rest")
  runtime="the machine's glibc $found"
  if [[ -n $own_runtime ]] || ((10#0${found#*.} < ${needed#*.})) || ! starts; then
    load=("$work/runtime/ld.so" --library-path "$path:$work/runtime$rest")
    runtime="this folder's glibc $needed"
    starts || die "the programs in $here do not start on this machine: $(<"$work/error")"
  fi
}

starts() { "${load[@]}" --list "$work/bin/conformance" &>"$work/error"; }

# Prints the files whose name matches $1, the likeliest first.
candidates() {
  local folders=() prefixes=("${VIRTUAL_ENV-}" "${CONDA_PREFIX-}") prefix name folder
  IFS=: read -ra folders <<<"${LD_LIBRARY_PATH-}"
  for name in "$python" python; do
    name=$(command -v "$name") && prefixes+=("${name%/bin/*}")
  done
  prefixes+=("${CUDA_HOME-}" /usr/local/cuda* /opt/conda /opt/venv ~/.local ~/*conda* ~/*forge*
    /opt/conda/envs/* ~/*conda*/envs/* ~/*forge*/envs/* ~/.conda/envs/* ~/micromamba/envs/*
    /usr/local /usr)
  for prefix in "${prefixes[@]}"; do
    [[ -d $prefix ]] || continue
    folders+=("$prefix"/lib{,64}/python3*/{site,dist}-packages/{nvidia/*,torch}/lib)
    folders+=("$prefix"/{lib64,lib,targets/*/lib,lib/*-linux-gnu})
  done
  {
    for folder in "${folders[@]}"; do
      # shellcheck disable=SC2086  # A pattern.
      [[ -z $folder ]] || printf '%s\n' "$folder"/$1
    done
    PATH=$PATH:/sbin:/usr/sbin ldconfig -p 2>/dev/null | sed -n "s|.* => \(.*/$1\)\$|\1|p"
  } | while IFS= read -r file; do
    [[ ! -f $file ]] || readlink -f "$file"
  done | awk '!seen[$0]++'
}

# survey cuda|nccl FILE. Sets `found`.
survey() { found=$("${load[@]}" "$work/bin/survey" "$1" "$2" 2>&1); }

try_cuda() {
  survey cuda "$1" || return
  read -r gpus cuda_version <<<"${found##*$'\n'}"
  cudart_link=$work/chosen/libcudart.so.${cuda_version%.*}
  ln -s "$1" "$cudart_link"
}

try_nccl() {
  local cxx=${1%/*}/libstdc++.so.6
  ln -sf "$1" "$work/chosen/libnccl.so.2"
  if ! survey nccl libnccl.so.2; then
    # conda's needs the libstdc++ that comes with it.
    [[ -f $cxx ]] || return
    ln -s "$cxx" "${1%/*}/libgcc_s.so.1" "$work/chosen/"
    if ! survey nccl libnccl.so.2 || ! starts; then
      rm "$work"/chosen/{libstdc++.so.6,libgcc_s.so.1}
      return 1
    fi
  fi
  read -r nccl_version nccl_kind <<<"${found##*$'\n'}"
}

# choose VARIABLE PATTERN TRY WHAT: sets VARIABLE to the first file that passes TRY.
choose() {
  local file reasons=''
  while IFS= read -r file; do
    if "$3" "$file" </dev/null; then
      printf -v "$1" %s "$file"
      return
    fi
    reasons+=$'\n'"  $file: $found"
  done < <(if [[ -n ${!1} ]]; then echo "${!1}"; else candidates "$2"; fi)
  [[ -n $reasons ]] || die "found no $4. Name one with --$1 FILE. Nothing was tested."
  die "no $4 works here, so nothing was tested. This needs a GPU, its driver, and libraries" \
    "that suit the driver; --$1 FILE names another.$reasons"
}

# Prints a port that nothing uses, below those of outgoing connections.
free_port() {
  local port=$((20000 + RANDOM % 10000))
  while grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; do
    port=$((port + 1))
  done
  echo "$port"
}

# muster looks for the worker of `muster check` above its own program, which here is the loader.
# So a copy of that goes where a script can stand in for the worker. Sets `checker`.
prepare_checker() {
  mkdir -p "$work"/check/{bin,libexec/muster}
  checker=("$work/check/bin/ld.so" "${load[@]:1}" "$work/bin/muster" check)
  install "${load[0]}" "${checker[0]}"
  printf '#!/usr/bin/env bash\nexec %s "$@"\n' "$(printf '%q ' "${load[@]}" "$work/bin/check-worker")" \
    >"$work/check/libexec/muster/check-worker"
  chmod +x "$work/check/libexec/muster/check-worker"
}

# job RANKS run|check ARGUMENT...
job() {
  local ranks=$1 launch=("${load[@]}" "$work/bin/muster" run) worker=("${@:3}") status=0
  [[ $2 == run ]] || launch=("${checker[@]}")
  if ((ranks <= gpus)); then
    "${launch[@]}" --standalone --nproc-per-node "$ranks" "${worker[@]}" &
    wait $!
    return
  fi
  # NCCL lets ranks share a GPU only if it takes them for different hosts.
  local rank port nodes=() devices=()
  port=$(free_port)
  IFS=, read -ra devices <<<"${CUDA_VISIBLE_DEVICES-$(seq -s, 0 $((gpus - 1)))}"
  for ((rank = 0; rank < ranks; rank++)); do
    NCCL_HOSTID=gpu-check-$rank CUDA_VISIBLE_DEVICES=${devices[rank % gpus]} \
      "${launch[@]}" --nnodes "$ranks" --node-rank $rank --nproc-per-node 1 \
      --master-addr 127.0.0.1 --master-port "$port" --bind 127.0.0.1 --insecure \
      --rdzv-conf "join_timeout=60" "${worker[@]}" 2>"$work/node$rank.log" \
      >"$work/node$rank.out" &
    nodes+=($!)
  done
  for rank in "${!nodes[@]}"; do
    wait "${nodes[rank]}" && continue
    status=1
    cat "$work/node$rank.log" >&2
  done
  cat "$work/node0.out"
  return $status
}

failed=() skipped=() verdict=''

# fails_with PATTERN RANKS run ARGUMENT...: as `job`, for one that must fail with that message.
fails_with() {
  ! job "${@:2}" &>"$work/failure" && grep -m1 "$1" "$work/failure" && return
  cat "$work/failure"
  return 1
}

# [verdict=PATTERN] step TITLE RANKS run|check ARGUMENT...
step() {
  local title="$1, $2 ranks"
  (($2 > 1)) || title="$1, 1 rank"
  (($2 <= gpus)) || title+=" sharing GPUs through NCCL_HOSTID"
  printf '\n== %s\n' "$title"
  local how=(job)
  [[ -z $verdict ]] || how=(fails_with "$verdict")
  "${how[@]}" "${@:2}" </dev/null || failed+=("$title")
}

# program TITLE RANKS PROGRAM ARGUMENT...
program() { step "$1" "$2" run --no-python "${load[@]}" "$work/bin/$3" "${@:4}"; }

# restart RANKS: the last rank is killed amid the suite, and the next generation must pass it.
restart() {
  # shellcheck disable=SC2016
  local script='((TORCHELASTIC_RESTART_COUNT > 0)) || set -- "$@" --die-in-a-call; exec "$@"'
  step "A restart" "$1" run --max-restarts 1 --no-python bash -c "$script" - \
    "${load[@]}" "$work/bin/conformance" gpu --gtest_filter='Asynchronous.*'
}

# pytorch RANKS
pytorch() {
  local path=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$work/lib
  local run=(env "LD_LIBRARY_PATH=$path" "PYTHONPATH=$work/lib/python" "$python")
  if ! found=$("${run[@]}" -c 'import torch, muster; torch.cuda.init()' 2>&1); then
    skipped+=("PyTorch, which takes --python FILE here: ${found##*$'\n'}")
    return
  fi
  step PyTorch "$1" run --no-python "${run[@]}" -m torch_tensors cuda
}

# bandwidth RANKS
bandwidth() {
  local largest=$((256 << 20)) calls=100
  # Over sockets, or on the CPU double of NCCL, the full sizes would take minutes.
  if (($1 > gpus)) || [[ $nccl_kind == double ]]; then largest=$((1 << 20)) calls=20; fi
  [[ -z $quick ]] || largest=$((64 << 10)) calls=5
  program Bandwidth "$1" bandwidth $largest $calls
}

gpus=0 cudart_link='' cuda_version='' nccl_version='' nccl_kind='' found=''
choose_runtime
choose cudart 'libcudart.so.1[1-3]*' try_cuda "CUDA runtime"
choose nccl libnccl.so.2 try_nccl NCCL
# libmuster prefers a CUDA runtime and an NCCL that are already loaded to any that it would find.
load+=(--preload "$cudart_link:$work/chosen/libnccl.so.2")

"${load[@]}" "$work/bin/muster" --version
echo "NCCL $nccl_version: $nccl"
echo "CUDA runtime $cuda_version: $cudart"
echo "Runs on $runtime. Visible GPUs: $gpus"
if [[ $nccl_kind == double ]]; then
  on="the CPU double, which says nothing about a GPU"
else
  on="NCCL $nccl_version"
  nvidia-smi --query-gpu=name,driver_version --format=csv,noheader 2>/dev/null | sort | uniq -c
fi

if [[ -z $sizes ]]; then
  sizes='1 2 3 5'
  [[ " $sizes " == *" $gpus "* ]] || sizes+=" $gpus"
fi
for ranks in $sizes; do
  program "Conformance" "$ranks" conformance gpu
done
MUSTER_RANKS_PER_NCCL_ID=2 program "Several NCCL ids" 3 conformance gpu --gtest_filter='Split.*'
if [[ -z $quick ]]; then
  program "Large objects" 2 conformance gpu \
    --gtest_also_run_disabled_tests --gtest_filter='*Large.*'
fi

several=$((gpus > 1 ? gpus : 2))
prepare_checker
step "muster check" $several check --device gpu
restart $several
program "An exit after a timeout" $several probe init sum=gpu barrier 0@timeout-ms=300 \
  0@try-sum=gpu 0@timeout-ms=60000 barrier try-sum=gpu
# The first calls give Gloo time to connect: it aborts if a peer goes in the middle of that.
calls=()
while ((${#calls[@]} < 100)); do calls+=(start); done
verdict='First failure: rank 0 .* exited with status 3' program "An exit amid calls" $several \
  probe init "${calls[@]}" wait=99 barrier 0@start 0@start 0@exit=3 await-file="$work/never"
pytorch $several

bandwidth "$gpus"
if ((gpus == 1)); then
  echo "One rank only copies: this is the cost of a call, not the speed of a link."
  bandwidth 2
  echo "The ranks took turns on one GPU and spoke through sockets: this is not the speed of a link."
fi
[[ $nccl_kind == real ]] || echo "This ran on the CPU double: the speeds mean nothing."

echo
((${#skipped[@]} == 0)) || printf 'SKIPPED: %s\n' "${skipped[@]}"
if ((${#failed[@]})); then
  printf 'FAILED: %s\n' "${failed[@]}"
  exit 1
fi
echo "All that ran passed, on $on."
