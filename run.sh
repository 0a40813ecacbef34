#!/usr/bin/env bash
# Installs what is missing, builds, and runs.
#
#   ./run.sh demo [FLAGS]   train on two ranks, on the GPU if there is one
#   ./run.sh test [FLAGS]   run all tests; the flags go to CTest
#   ./run.sh build          only build
#   ./run.sh lint           check formatting, and run the linters
#   ./run.sh sanitize       run the tests under AddressSanitizer and UndefinedBehaviorSanitizer
#   ./run.sh bench          time the lookup beside PyTorch's, whole steps, the planner and the cache
#   ./run.sh gpu-bundle     pack the GPU tests for a host without a network
#
# SHARDBAG_PRESET chooses a preset of CMakePresets.json. CUDA and NCCL are never installed.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

install_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian, so nothing is installed. Its packages would be: $*" >&2
    return
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed* ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  echo "Installing ${missing[*]}" >&2
  if ((EUID != 0)); then
    command -v sudo >/dev/null || { echo "That needs root or sudo." >&2; exit 1; }
    as_root=(sudo)
  fi
  "${as_root[@]}" apt-get update -qq || echo "Some package lists could not be updated." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq -y --no-install-recommends "${missing[@]}" >/dev/null
}

# Puts an environment of its own, with these packages, first on the PATH.
use_python() {
  local environment=$root/build/python-$1
  shift
  install_packages python3 python3-venv
  [[ -x $environment/bin/pip ]] || python3 -m venv "$environment"
  "$environment/bin/pip" install --quiet --disable-pip-version-check "$@"
  PATH=$environment/bin:$PATH
}

configure() {
  install_packages g++ cmake ninja-build ccache pkg-config openmpi-bin libopenmpi-dev libhwy-dev \
    libfmt-dev nlohmann-json3-dev libxxhash-dev libopenblas-dev zlib1g-dev \
    libboost-program-options-dev libboost-context-dev libgtest-dev
  (cd "$root" && cmake --preset "${SHARDBAG_PRESET:-release}" --log-level=STATUS) | grep 'Shardbag:' >&2
}

build() {
  configure
  cmake --build "$root/build" --parallel "$(nproc)" "$@" >&2
}

lint() {
  install_packages git clang-format clang-tidy libomp-dev shellcheck
  use_python lint ruff==0.14.0 mypy==1.18.2
  configure
  cd "$root"
  git ls-files -z '*.h' '*.cpp' '*.cu' '*.cuh' | xargs -0 clang-format --dry-run --Werror
  git grep -lz '^#!/usr/bin/env bash' | xargs -0 shellcheck
  ruff check
  ruff format --check
  git ls-files -z '*.py' | xargs -0 mypy
  python3 .ci/tidy.py build
}

command=${1-}
shift || true
case $command in
  demo)
    build --target shardbag_program
    mpirun --oversubscribe -np 2 "$root/build/bin/shardbag" train "$@"
    ;;
  test)
    build
    ctest --test-dir "$root/build" --output-on-failure "$@"
    ;;
  build) build ;;
  lint) lint ;;
  sanitize)
    SHARDBAG_PRESET=sanitize configure
    cmake --build "$root/build-sanitize" --parallel "$(nproc)"
    ctest --test-dir "$root/build-sanitize" --output-on-failure "$@"
    ;;
  bench)
    build --target lookup_bridge step_benchmark cache_benchmark plan_benchmark
    use_python bench numpy torch==2.13.0
    python3 "$root/tests/benchmarks/lookup_vs_torch.py" "$root/build/tests/benchmarks/liblookup_bridge.so"
    for ranks in 1 2; do
      mpirun --oversubscribe -np $ranks "$root/build/tests/benchmarks/step_benchmark" "$@"
    done
    "$root/build/tests/benchmarks/plan_benchmark"
    for part in memory hit-rate hits; do
      mpirun -np 1 "$root/build/tests/benchmarks/cache_benchmark" --part $part
    done
    ;;
  gpu-bundle)
    install_packages xz-utils
    build
    "$root/tests/gpu/pack"
    ;;
  *)
    sed -n '2,/^set /s/^# \?//p' "$0" >&2
    [[ $command == --help || $command == -h ]] || exit 2
    ;;
esac
