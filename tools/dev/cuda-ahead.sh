# What `check.sh` and `.ci/run` share: the CUDA tree's build, which starts ahead of its stage.
# shellcheck shell=bash disable=SC2034,SC2154

# The `hip` and `tsan` stages build every example. `cuda` and `asan` leave the others to `./dev integration`.
few_examples='hello;moe;shuffle'

# The other stages often leave a core idle, while they install, link or wait out a time-out. The longest build takes
# that time and no other. If it fails, its own stage will fail again and say why.
build_cuda_when_idle() {
  need_test_tools
  mkdir -p "$trees"
  trap '[[ -z $(jobs -rp) ]] || kill %%' EXIT
  {
    flock -n 9 || return 0 # it has started already
    set -m # a process group, which the trap can end whole
    WW_EXAMPLES=$few_examples chrt --idle 0 "$root/tools/dev/cross.sh" cuda all </dev/null &>/dev/null &
    set +m
  } 9>"$trees/cuda.lock"
}
