#!/usr/bin/env bash
# against_pytorch.sh COMPILER: builds against_pytorch.cpp with PyTorch's headers, and runs it.
source "$(dirname "$0")/../../tools/dev/common.sh"

prefix=$(conda_prefix pytorch pytorch-cpu) || skip "PyTorch needs micromamba, mamba or conda"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
"$1" -std=c++20 -O2 -pthread -I"$root/include" -idirafter "$prefix/include" "$root/tests/moe/against_pytorch.cpp" \
  -o "$scratch/against_pytorch"
"$scratch/against_pytorch"
