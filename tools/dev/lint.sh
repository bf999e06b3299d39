#!/usr/bin/env bash
# ./dev lint [--fix | FILE...]: clang-format, ShellCheck, GCC's warnings and clang-tidy, all as errors.
source "$(dirname "$0")/common.sh"

need_packages clang-format-19:clang-format-19 clang-tidy-19:clang-tidy-19 shellcheck:shellcheck
mapfile -t code < <(find "$root"/{include,tests,tools,examples,bench} -name '*.[ch]pp' | sort)
if [[ ${1:-} == --fix ]]; then exec clang-format-19 -i "${code[@]}"; fi

need_test_tools
configure lint -DWARPWEFT_WERROR=ON
build lint warpweft_all_headers

failed=0
if (($# > 0)); then
  mapfile -t code < <(realpath -e "$@")
else
  say "ShellCheck"
  (cd "$root" && shellcheck -x -P tools/dev -e SC1091 dev .ci/run tools/dev/*.sh) || failed=1
  code+=("$trees/lint/tests/structure/all_headers.cpp")
fi

say "clang-format"
printf '%s\0' "${code[@]}" | grep -zvF "$trees/" | xargs -0 clang-format-19 --dry-run --Werror || failed=1

# Headers are checked through the files that include them. Those that CMake does not build borrow a neighbour's flags.
say "clang-tidy"
printf '%s\0' "${code[@]}" | grep -z '\.cpp$' | xargs -0 -r ls -S --zero |
  xargs -0 -r -n 1 -P "$jobs" clang-tidy-19 --quiet -p "$trees/lint" --config-file="$root/.clang-tidy" 2>&1 |
  { grep -v '^[0-9]* warnings\? generated' || true; } || failed=1
exit "$failed"
