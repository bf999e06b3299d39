#!/usr/bin/env bash
# plain_command.sh ROOT BIN_DIR COMPILER: with only include/ copied, the documented command builds the first example.
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
cd "$scratch"
cp -r "$1/include" .
cp "$1/examples/hello/hello.cpp" app.cpp

"$3" -std=c++20 -Iinclude app.cpp -lfabric -pthread
WARPWEFT_PROVIDER=tcp WARPWEFT_DIRECT=0 "$2/warpweft-run" -n 2 ./a.out
