#!/usr/bin/env bash
# ./dev lint [--fix | FILE...]: clang-format, ShellCheck, ruff, mypy, GCC's warnings and clang-tidy, all as errors.
source "$(dirname "$0")/common.sh"

need_packages clang-format-19:clang-format-19
mapfile -t code < <(find "$root"/{include,tests,tools,examples,bench,docs,python} \
  -name '*.[ch]pp' -o -name '*.cu' -o -name '*.cuh' 2>/dev/null | sort)
if [[ ${1:-} == --fix ]]; then exec clang-format-19 -i "${code[@]}"; fi

need_test_tools
need_clang_tidy
need_packages shellcheck:shellcheck
configure lint -DWARPWEFT_WERROR=ON

lint_python() {
  local tools=$cache/python-lint wanted=(ruff==0.14.4 mypy==1.18.2) scripts
  if [[ $(cat "$tools/wanted" 2>/dev/null) != "${wanted[*]}" ]]; then
    need_packages python3-pip:pip3
    quietly python3 -m pip install --upgrade --target "$tools" "${wanted[@]}" || die "could not install ${wanted[*]}"
    echo "${wanted[*]}" >"$tools/wanted"
  fi
  cd "$root" || return
  mapfile -t scripts < <("$tools/bin/ruff" check --show-files | grep '\.py$' | grep -vF "$root/tests/")
  "$tools/bin/ruff" check --no-cache --quiet && "$tools/bin/ruff" format --no-cache --check --quiet &&
    PYTHONPATH=$tools MYPYPATH=bench python3 -B -m mypy --cache-dir "$trees/mypy" --disallow-untyped-defs \
      --ignore-missing-imports --follow-imports=silent --no-error-summary "${scripts[@]}"
}

failed=0
if (($# > 0)); then
  mapfile -t code < <(realpath -e "$@")
else
  say "GCC's warnings"
  build lint warpweft_all_headers || failed=1
  say "ShellCheck"
  (cd "$root" && find tools tests examples -name '*.sh' -exec shellcheck -x -P tools/dev -e SC1091 dev .ci/run {} +) ||
    failed=1
  say "ruff and mypy"
  (lint_python) || failed=1
  code+=("$trees/lint/tests/structure/all_headers.cpp")
fi

say "clang-format"
printf '%s\0' "${code[@]}" | grep -zvF "$trees/" | xargs -0 clang-format-19 --dry-run --Werror || failed=1

# Some files include another project's header that only `bench` or `integration` installs.
sources=()
for file in "${code[@]}"; do
  [[ $file == *.cpp ]] || continue
  if [[ $file == "$root"/python/* ]]; then
    (($# == 0)) || echo "SKIPPED: clang-tidy on ${file#"$root/"}, which ./dev integration pytorch-lint checks" >&2
  elif (($# == 0)) && grep -qE '^#include <(mpi\.h|shmem\.h|gloo/|torch/)' "$file" &&
    ! grep -qF "\"$file\"" "$trees/lint/compile_commands.json"; then
    echo "SKIPPED: clang-tidy on ${file#"$root/"}, which this tree cannot build" >&2
  else
    sources+=("$file")
  fi
done

# Headers are checked through the files that include them. Those that CMake does not build borrow a neighbour's flags.
say "$tidy"
# shellcheck disable=SC2012  # ls ends each name with a zero byte, and starts the longest files first
((${#sources[@]} == 0)) || ls -S --zero "${sources[@]}" |
  compiling xargs -0 -n 1 -P "$jobs" "$tidy" --quiet -p "$trees/lint" --config-file="$root/.clang-tidy" \
    --extra-arg={-Wno-unknown-warning-option,-Wno-c2y-extensions,-Wno-error,"-I$root/tests","-I$root/bench"} 2>&1 |
  { grep -v '^[0-9]* warnings\? generated' || true; } || failed=1
exit "$failed"
