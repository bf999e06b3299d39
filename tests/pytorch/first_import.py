"""What the first import says when something is missing, and that a later one needs nothing."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path


def run(program, **variables):
    ran = subprocess.run(
        [sys.executable, "-c", program], env={**os.environ, **variables}, capture_output=True, text=True, timeout=600
    )
    return ran.returncode, ran.stderr


def expect_refusal(words, **variables):
    status, said = run("import warpweft.torch", **variables)
    assert status != 0 and all(each in said for each in ["BuildError", *words]), said


with tempfile.TemporaryDirectory() as scratch:
    expect_refusal(["'no-such-c++' was not found", "apt install g++"], CXX="no-such-c++", TORCH_EXTENSIONS_DIR=scratch)

    Path(scratch, "rdma").mkdir()
    Path(scratch, "rdma", "fabric.h").write_text("#include <no/libfabric/here.h>\n")
    expect_refusal(["apt install libfabric-dev"], CPATH=scratch, TORCH_EXTENSIONS_DIR=scratch)

    expect_refusal(["cannot write its cache", "TORCH_EXTENSIONS_DIR"], TORCH_EXTENSIONS_DIR=f"{scratch}/rdma/fabric.h")

assert run("import warpweft.torch")[0] == 0
status, said = run(
    "import torch.distributed as dist\n"  # the package's entry point stands in for the import
    "dist.init_process_group('warpweft', store=dist.HashStore(), rank=0, world_size=1)\n"
    "dist.barrier()",
    CXX="no-such-c++",
)
assert status == 0 and "warpweft:" not in said, said
print("the first import names what is missing, and a later one needs no compiler")
