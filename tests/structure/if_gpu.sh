#!/usr/bin/env bash
# if_gpu.sh cuda|hip COMMAND...: runs the command where that vendor's driver is loaded, and is a skip elsewhere.
if [[ $1 == cuda && -e /dev/nvidiactl || $1 == hip && -e /dev/kfd || -e /dev/dxg ]]; then exec "${@:2}"; fi
echo "SKIPPED: this machine has no GPU for the $1 back end"
exit 77
