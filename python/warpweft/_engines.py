"""How to build an engine: the part of the PyTorch back end that includes warpweft, for one kind of device.

An engine includes nothing of PyTorch or Python, so one build serves all their versions.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

from . import get_include
from ._build import Library, Tools, Unit, digest, host_compiler, require, words_of

PACKAGE = Path(__file__).resolve().parent / "torch"
LIBFABRIC_CURE = "Install libfabric 1.17 or later (apt install libfabric-dev, or dnf install libfabric-devel)."

_SOURCES = PACKAGE / "csrc" / "engine"
_LONGEST_FIRST = ("half_reductions", "moe", "integer_reductions", "float_reductions", "engine", "moves")
_FLAGS = ("-DWARPWEFT_SEPARATE_COMPILATION", f"-I{get_include()}", f"-I{PACKAGE / 'include'}")


def _libraries() -> list[str]:
    """Checks for libfabric."""
    libraries = [*words_of("LDFLAGS"), "-lfabric", "-lpthread", "-ldl"]
    require(
        host_compiler(),
        libraries,
        "#include <rdma/fabric.h>\n"
        "static_assert(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION) >= FI_VERSION(1, 17));\n"
        "int main() { return fi_version() == 0; }",
        f"warpweft needs libfabric and its headers. {LIBFABRIC_CURE} If it is in a place of its own, add that to "
        "CPATH, LIBRARY_PATH and LD_LIBRARY_PATH.",
    )
    return libraries


def _engine(name: str, flags: Sequence[str], tools: Callable[[], Tools]) -> Library:
    library = digest(Path(get_include()), *words_of("CXXFLAGS"))
    everything = digest(library, _SOURCES, PACKAGE / "include")
    units = [Unit(_SOURCES / "implementation.cpp", ("-O2", *flags), library)]
    units += [Unit(_SOURCES / f"{each}.cpp", ("-O2", *flags), everything) for each in _LONGEST_FIRST]
    return Library(name, tuple(units), tools)


def cpu_engine() -> Library:
    def tools() -> Tools:
        compiler = host_compiler()
        return Tools([*compiler, *_FLAGS], compiler, _libraries())

    return _engine("engine_cpu", ["-fPIC", "-fvisibility=hidden", "-pthread"], tools)


def cuda_engine(architecture: str, find_nvcc: Callable[[], str]) -> Library:
    """`architecture` is such as sm_90."""

    def tools() -> Tools:
        programs = [word for word in words_of("CXX") if not word.startswith("-")]
        host = ["-ccbin", programs[-1]] if programs else []  # it takes no launcher, such as ccache
        nvcc = [find_nvcc(), "-std=c++20", *host, "--forward-unknown-to-host-compiler"]  # for -Wl, in LDFLAGS
        return Tools([*nvcc, *_FLAGS, "-x", "cu"], [*nvcc, f"-arch={architecture}"], _libraries())

    flags = [f"-arch={architecture}", "-Xcompiler=-fPIC,-fvisibility=hidden"]
    return _engine(f"engine_{architecture}", flags, tools)


def hip_engine(architecture: str, find_hipcc: Callable[[], str]) -> Library:
    """`architecture` is such as gfx942."""

    def tools() -> Tools:
        hipcc = [find_hipcc(), "-std=c++20"]
        return Tools([*hipcc, *_FLAGS, "-x", "hip"], [*hipcc, f"--offload-arch={architecture}"], _libraries())

    flags = [f"--offload-arch={architecture}", "-fPIC", "-fvisibility=hidden"]
    return _engine(f"engine_{architecture}", flags, tools)
