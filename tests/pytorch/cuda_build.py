"""The CUDA engine and the example's kernel compile, link, and load beside a CUDA build of PyTorch. It needs no GPU."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import torch

assert torch.version.cuda, "this needs a CUDA build of PyTorch"
built = subprocess.run([sys.executable, "-m", "warpweft.torch", "sm_90"], check=True, stdout=subprocess.PIPE, text=True)
engines = built.stdout.splitlines()
assert len(engines) == 2 and "sm_90" in engines[1], engines
for engine in engines:
    assert ctypes.CDLL(engine, os.RTLD_NOW).warpweft_torch_join

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "examples" / "pytorch"))
import own_kernel  # noqa: E402

os.environ["TORCH_CUDA_ARCH_LIST"] = "9.0"
own_kernel.ON_GPU = True
own_kernel.load_extension()
assert torch.ops.warpweft_example.square_and_share
print(f"the CUDA engine and the example load beside PyTorch {torch.__version__}")
