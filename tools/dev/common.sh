# What every script here shares: places, messages, packages and build trees.
# shellcheck shell=bash disable=SC2034
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
trees=$(realpath -m "${WW_BUILD_DIR:-$root/build-dev}")
cache=${XDG_CACHE_HOME:-${HOME:-$trees}/.cache}/warpweft
jobs=${WW_JOBS:-$(nproc)}

say() { printf '== %s\n' "$*" >&2; }
have() { command -v "$1" >/dev/null; }

die() {
  printf 'dev: %s\n' "$*" >&2
  exit 1
}

# Ends a stage that this machine cannot run. `check` reports the status as a skip.
skip() {
  printf 'SKIPPED: %s\n' "$*" >&2
  exit 77
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif have sudo; then
    sudo "$@"
  else
    die "there is no sudo, so run this as root and try again: $*"
  fi
}

# Runs a command, and shows its output only if it fails.
quietly() {
  local output
  output=$("$@" 2>&1) || {
    printf '%s\n' "$output" >&2
    return 1
  }
}

# need_packages PACKAGE[:PROGRAM]...: installs the Debian packages that are missing. A PROGRAM on the PATH will do too.
need_packages() {
  local each missing=()
  for each; do
    [[ $each == *:* ]] && have "${each#*:}" && continue
    [[ $(dpkg-query -W -f '${db:Status-Status}' "${each%:*}" 2>/dev/null) == installed* ]] || missing+=("${each%:*}")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! have apt-get; then
    say "This needs your system's equivalents of these Debian packages: ${missing[*]}"
    return 0
  fi
  say "Installing ${missing[*]}"
  quietly as_root apt-get update || say "Going on with the package lists that are here"
  quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
    -o DPkg::Lock::Timeout=300 "${missing[@]}" || die "could not install ${missing[*]}"
}

need_compiler() { need_packages g++:g++ cmake:cmake ninja-build:ninja libfabric-dev; }

need_test_tools() {
  need_packages g++:g++ cmake:cmake ninja-build:ninja libfabric-dev catch2 ccache:ccache iproute2:ip spin:spin \
    python3:python3
}

# Sets `tidy`. Version 22 does not search the system's headers, which is most of the work for 19. Not every distribution
# has it.
need_clang_tidy() {
  tidy=clang-tidy-22
  (need_packages "$tidy:$tidy") 2>/dev/null && have "$tidy" || tidy=clang-tidy-19
  need_packages "$tidy:$tidy"
}

conda_client() { command -v micromamba || command -v mamba || command -v conda; }

# conda_prefix NAME SPEC...: prints a folder that holds those conda-forge packages. Returns 77 with no conda client.
conda_prefix() {
  local prefix=$cache/$1 client
  shift
  mkdir -p "$cache"
  {
    flock 9
    if [[ $(cat "$prefix/.specs" 2>/dev/null) != "$*" ]]; then
      client=$(conda_client) || return 77
      say "Installing $* from conda-forge"
      rm -rf "$prefix"
      quietly "$client" create -y -p "$prefix" --override-channels -c conda-forge "$@" || return 1
      echo "$*" >"$prefix/.specs"
    fi
  } 9>"$prefix.lock"
  echo "$prefix"
}

# configure TREE [CMAKE_OPTION...]. A tree that was made with other options, or in another place, starts afresh.
configure() {
  local tree=$trees/$1
  shift
  local options=(-S "$root" -B "$tree" "$@")
  if have ninja; then options+=(-G Ninja); fi
  [[ $(cat "$tree/options" 2>/dev/null) != "${options[*]}" ]] || return 0
  rm -rf "$tree/CMakeCache.txt" "$tree/CMakeFiles"
  quietly cmake "${options[@]}" || die "CMake could not configure $tree"
  echo "${options[*]}" >"$tree/options"
}

# Runs compilers. Huge pages for their heaps save a tenth of their time.
compiling() { GLIBC_TUNABLES=glibc.malloc.hugetlb=1${GLIBC_TUNABLES:+:$GLIBC_TUNABLES} "$@"; }

# build TREE [TARGET...]
build() {
  local tree=$trees/$1
  shift
  compiling flock "$tree/options" cmake --build "$tree" -j "$jobs" ${1:+--target "$@"} >&2
}

# Changes with any of the code that goes into a program, so that a bundle can tell whether it is current.
sources_checksum() {
  (cd "$root" && find include tests tools examples bench \( -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' \) -print0 |
    LC_ALL=C sort -z | xargs -0 cat | cksum)
}

# run_tests TREE [CTEST_OPTION...]. Tests start several ranks each, so few run at once.
run_tests() {
  ctest --test-dir "$trees/$1" --output-on-failure --no-tests=error -j "$((jobs < 4 ? jobs : 4))" "${@:2}"
}

# build_cpu_tree [TARGET...]: the tree of `test`, which other stages use too.
# shellcheck disable=SC2120
build_cpu_tree() {
  need_test_tools
  configure cpu -DWARPWEFT_OPTIMIZE=-O1
  build cpu "$@"
}

# run_stages [--list | STAGE...]: calls run_stage for those of `stages` that are named, or for all. It goes on to the
# end, whichever fail, and reports each one's outcome and time.
# shellcheck disable=SC2154  # the caller sets `stages`
run_stages() {
  local stage began status outcome report=() failed=0
  if [[ ${1:-} == --list ]]; then
    printf '%s\n' "${stages[@]}"
    return
  fi
  for stage; do
    [[ " ${stages[*]} " == *" $stage "* ]] || die "there is no stage '$stage'; the stages are: ${stages[*]}"
  done
  (($# > 0)) || set -- "${stages[@]}"

  for stage; do
    say "Stage $stage"
    began=$SECONDS
    set +e # `stage || status=$?` would switch off errexit inside the stage
    (
      set -e
      run_stage "$stage"
    )
    status=$?
    set -e
    case $status in
      0) outcome=passed ;;
      77) outcome=SKIPPED ;;
      *) outcome=FAILED failed=1 ;;
    esac
    report+=("$(printf '%-14s %-8s %4d s' "$stage" "$outcome" $((SECONDS - began)))")
    say "${report[-1]}"
  done
  if (($# > 1)); then printf '\n%s' "${report[@]}" "$(printf '%-23s %4d s' total "$SECONDS")" ''; fi
  return "$failed"
}
