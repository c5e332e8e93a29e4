# shellcheck shell=bash
# Part of ./dev: builds the product.

# MUSTER_BUILD_DIR, which pip's back end sets, is the output folder for a one-off build.

# bazel_apart NAME COMMAND ARGUMENT...: Bazel in an output folder of its own, since other
# libraries would otherwise discard the usual build.
bazel_apart() {
  local folder=${MUSTER_BUILD_DIR:-$CACHE/builds/$(pwd | cksum | cut -d ' ' -f 1)}/$1
  "$BAZEL" "--output_base=$folder" --max_idle_secs=30 "$2" \
    --experimental_convenience_symlinks=ignore "${@:3}"
}

# build_apart NAME OPTION...: sets PRODUCT.
build_apart() {
  bazel_apart "$1" build --show_result=0 "${@:2}" //:prefix
  PRODUCT=$(bazel_apart "$1" info "${@:2}" bazel-bin)/prefix
}

# Sets PRODUCT to the folder that holds it.
build_product() {
  need_build_tools
  if [[ -n ${MUSTER_BUILD_DIR:-} ]]; then
    build_apart product
  else
    "$BAZEL" build //:prefix
    # shellcheck disable=SC2034
    PRODUCT=bazel-bin/prefix
  fi
}
