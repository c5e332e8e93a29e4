# shellcheck shell=bash
# Part of ./dev: `compat`, which runs tests/compat on the real frameworks.

COMPAT_NAMES=(torch accelerate lightning deepspeed di-engine paddle jax tensorflow oneflow mpi
  open-mpi datasets transformers jupyter torchrun)

# A Python environment for each, since their requirements contradict each other.
install_compat() {
  case $1 in
    torch) make_venv torch "$CACHE/torch" ;;
    accelerate) make_venv accelerate "$CACHE/torch" accelerate==1.16.0 ;;
    lightning) make_venv lightning "$CACHE/torch" lightning==2.6.6 click==8.5.1 \
      torchdata==0.11.0 ;;
    datasets) make_venv datasets "$CACHE/torch" datasets==5.2.0 ;;
    transformers) make_venv transformers "$CACHE/torch" transformers==5.27.1 accelerate==1.16.0 ;;
    jupyter) make_venv jupyter "$CACHE/torch" ipykernel==7.4.0 jupyter_client==8.10.0 \
      cloudpickle==3.1.3 ;;
    torchrun) make_venv torchrun "$VENV" torch==2.16.0 numpy ;;
    deepspeed) DS_ACCELERATOR=cpu make_venv deepspeed "$CACHE/torch" deepspeed==0.20.3 ;;
    di-engine) make_venv di-engine "$CACHE/torch-1.13" di-engine==0.5.3 torch==1.13.1 ;;
    paddle) make_venv paddle "$VENV" paddlepaddle==3.3.1 setuptools ;;
    jax) make_venv jax "$VENV" jax==0.10.2 ;;
    tensorflow) make_venv tensorflow "$VENV" tensorflow-cpu==2.22.0 ;;
    # It has no build for the CPU alone, and none for a later Python.
    oneflow) make_conda python-3.10 python=3.10 &&
      make_venv oneflow "$CACHE/python-3.10" oneflow==0.9.0 'numpy<2' 'nvidia-cudnn-cu11<9' ;;
    mpi) make_conda compat-mpi mpi4py mpich ;;
    open-mpi) make_conda compat-open-mpi mpi4py 'openmpi>=5' ;;
  esac
}

# make_venv NAME BASE REQUIREMENT...: it sees the packages of BASE, if that is conda's.
make_venv() {
  local folder=$CACHE/compat-$1
  [[ -x $2/bin/python ]] || return
  say "installing in $folder: ${*:3}"
  local options=(--without-pip)
  [[ ! -d $2/conda-meta ]] || options+=(--system-site-packages)
  "$2/bin/python" -m venv "${options[@]}" "$folder" || return
  (($# > 2)) || return 0
  nice "$VENV/bin/python" -m pip --python "$folder/bin/python" install --quiet --no-compile \
    --disable-pip-version-check "${@:3}" >&2
}

make_conda() { find_conda && need_conda_environment "$@"; }

# The tests skip an environment that has no file named `installed`.
need_compat() {
  [[ -e $CACHE/compat-$1/installed ]] && return
  if install_compat "$1"; then
    touch "$CACHE/compat-$1/installed"
  else
    say "$1 does not install here, so it will be skipped"
  fi
}

compat() {
  (($#)) || set -- "${COMPAT_NAMES[@]}"
  local name tests=()
  for name; do
    [[ " ${COMPAT_NAMES[*]} " == *" $name "* ]] ||
      die "compat has no test '$name'. Choose from: ${COMPAT_NAMES[*]}"
    case $name in
      datasets) ;;
      transformers) tests+=(tests/compat/test_{trainer.py,snapshots.py::test_safetensors}) ;;
      jupyter) tests+=(tests/compat/test_notebook.py) ;;
      torchrun) tests+=(tests/compat/test_newest_{torchrun,diagnosis}.py) ;;
      *) tests+=("tests/compat/test_real_frameworks.py::test_${name//-/_}") ;;
    esac
    [[ $name != datasets && $name != lightning && $name != transformers ]] ||
      tests+=("tests/compat/test_warm_packages.py::test_$name")
    [[ $name != accelerate && $name != lightning ]] ||
      tests+=("tests/compat/test_other_launchers.py::test_$name")
    [[ $name != transformers && $name != lightning ]] ||
      tests+=("tests/compat/test_snapshots.py::test_$name")
    [[ $name != lightning ]] || tests+=(tests/compat/test_snapshots.py::test_stateful_data_loader)
  done
  for name; do need_compat "$name"; done
  "$BAZEL" build //:prefix
  # The harness and its fixtures are those of the end-to-end tests.
  PYTHONPATH=tests/e2e "$VENV/bin/python" -m pytest -p conftest \
    --quiet -s -rfEs "${tests[@]}"
}
