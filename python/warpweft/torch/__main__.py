"""Builds the back end ahead of time, as for a container's image."""

import argparse
import re

import torch

from .._build import BuildError, build
from . import _native


def _architecture(word: str) -> str:
    if not re.fullmatch(r"sm_\d+|gfx[0-9a-f]+", word):
        raise argparse.ArgumentTypeError(f"'{word}' is not an architecture such as sm_90 or gfx942")
    return word


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m warpweft.torch", description=__doc__)
    parser.add_argument(
        "architectures", nargs="*", type=_architecture, help="such as sm_90 or gfx942 (default: this machine's GPUs')"
    )
    here = (_native.architecture_of(torch.device("cuda", index)) for index in range(torch.cuda.device_count()))
    wanted = sorted(set(parser.parse_args().architectures or here))
    try:
        print(_native.engine_path(torch.device("cpu")), *build(*map(_native.gpu_engine, wanted)), sep="\n")
    except BuildError as failure:
        parser.exit(1, f"{failure}\n")


if __name__ == "__main__":
    main()
