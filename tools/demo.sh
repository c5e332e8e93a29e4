#!/usr/bin/env bash
# Usage: demo.sh MUSTER. Runs `muster check` as two nodes of two workers on this machine.
set -euo pipefail
muster=$1

# Below the range that the kernel gives to outgoing connections.
port=$((20000 + RANDOM % 10000))
while grep -qs ":$(printf %04X "$port") " /proc/net/tcp /proc/net/tcp6; do
  port=$((port + 1))
done

if [[ -v CUDA_VISIBLE_DEVICES ]]; then
  IFS=, read -ra gpus <<<"$CUDA_VISIBLE_DEVICES"
else
  mapfile -t gpus < <(nvidia-smi --list-gpus 2>/dev/null | grep -o 'GPU-[0-9a-f-]*')
fi

# Sets `node` to the command of the node with rank $1.
make_node() {
  node=("$muster" check --nnodes 2 --node-rank "$1" --nproc-per-node 2 --master-port "$port")
  if ((${#gpus[@]} < 4)); then
    node+=(--device cpu)
  else
    # NCCL wants a GPU for each rank, so the nodes must not share theirs.
    node=(env "CUDA_VISIBLE_DEVICES=${gpus[2 * $1]},${gpus[2 * $1 + 1]}" "${node[@]}")
  fi
  echo "\$ ${node[*]}"
}

MUSTER_TOKEN=$("$muster" token)
export MUSTER_TOKEN

# Both nodes print the same table, so the second is shown only if it fails.
log=$(mktemp)
trap 'rm -f "$log"; jobs -pr | xargs -r kill' EXIT
make_node 1
"${node[@]}" &>"$log" &
second=$!
make_node 0
status=0
"${node[@]}" || status=$?
if ((status != 0)); then
  # It could otherwise wait minutes for a master that never came up.
  jobs -pr | xargs -r kill
fi
if ! wait "$second"; then
  echo "Node 1 failed:" >&2
  cat "$log" >&2
  exit $((status ? status : 1))
fi
exit "$status"
