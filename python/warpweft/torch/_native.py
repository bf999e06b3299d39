"""Builds and loads the compiled parts: the module that includes PyTorch, and an engine for each kind of device."""

from __future__ import annotations

import ctypes
import functools
import importlib.util
import os
import shutil
import sysconfig
from pathlib import Path
from types import ModuleType

import torch

from .._build import BuildError, Library, Tools, Unit, build, digest, host_compiler, require, words_of
from .._engines import LIBFABRIC_CURE, PACKAGE, cpu_engine, cuda_engine, hip_engine

_OLDEST_PYTORCH = (2, 14)


def _module_tools() -> Tools:
    compiler = host_compiler()
    python = f"-isystem{sysconfig.get_path('include')}"
    require(
        compiler,
        [python, "-fsyntax-only"],
        "#include <Python.h>",
        "warpweft needs Python's headers. Install them (apt install python3-dev, or dnf install python3-devel).",
    )
    from torch.utils import cpp_extension  # slow to import, so only for a build

    includes = [f"-isystem{folder}" for folder in cpp_extension.include_paths()]
    folders = [f"-L{folder}" for folder in cpp_extension.library_paths()]
    libraries = [*folders, *words_of("LDFLAGS"), "-lc10", "-ltorch_cpu", "-ltorch_python", "-lpthread", "-ldl"]
    return Tools([*compiler, python, *includes], compiler, libraries)


def _module_library() -> Library:
    sources = PACKAGE / "csrc"
    pytorch = (torch.__version__, torch.version.git_version, str(torch.version.cuda), str(torch.version.hip))
    inputs = digest(sources, *pytorch, sysconfig.get_config_var("SOABI"), *words_of("CXXFLAGS"))
    unit = Unit(sources / "backend" / "module.cpp", ("-O1", "-fPIC", "-fvisibility=hidden", "-pthread"), inputs)
    return Library("backend", (unit,), _module_tools)


@functools.cache
def _cpu_libraries() -> list[Path]:
    if tuple(int(part) for part in torch.__version__.split(".")[:2]) < _OLDEST_PYTORCH:
        oldest = ".".join(map(str, _OLDEST_PYTORCH))
        raise BuildError(f"warpweft.torch needs PyTorch {oldest} or later, and this is {torch.__version__}.")
    return build(_module_library(), cpu_engine())


@functools.cache
def module() -> ModuleType:
    backend, engine = _cpu_libraries()
    try:
        ctypes.CDLL(str(engine))
    except OSError as refusal:
        raise BuildError(f"warpweft cannot load {engine}: {refusal}. {LIBFABRIC_CURE}") from None
    spec = importlib.util.spec_from_file_location("warpweft.torch._C", backend)
    assert spec is not None and spec.loader is not None
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


def _find_compiler(name: str, home_variables: tuple[str, ...], usual_home: str, toolkit: str) -> str:
    homes = [home for variable in home_variables if (home := os.environ.get(variable, "").strip())]
    folders = [*(f"{home}/bin" for home in homes), os.environ.get("PATH", ""), f"{usual_home}/bin"]
    found = shutil.which(name, path=os.pathsep.join(folders))
    if found is None:
        raise BuildError(
            f"warpweft needs {name} for GPU tensors. Install {toolkit}, and put {name} on the PATH or set "
            f"{home_variables[0]}. CPU tensors work without it."
        )
    return found


def gpu_engine(architecture: str) -> Library:
    """For NVIDIA's sm_90 and the like, or AMD's gfx942."""
    if architecture.startswith("gfx"):
        return hip_engine(
            architecture, lambda: _find_compiler("hipcc", ("ROCM_PATH", "ROCM_HOME"), "/opt/rocm", "ROCm")
        )
    toolkit = "the CUDA toolkit 12 or later"
    return cuda_engine(
        architecture, lambda: _find_compiler("nvcc", ("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda", toolkit)
    )


def architecture_of(device: torch.device) -> str:
    facts = torch.cuda.get_device_properties(device)
    return facts.gcnArchName.split(":")[0] if torch.version.hip else f"sm_{facts.major}{facts.minor}"


@functools.cache
def engine_path(device: torch.device) -> str:
    """The module calls this. A GPU's engine is built at its first use, so a job on CPU tensors never waits for it."""
    return str(_cpu_libraries()[1] if device.type == "cpu" else build(gpu_engine(architecture_of(device)))[0])
