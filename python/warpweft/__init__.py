"""Says where warpweft's C++ headers and CMake package are. Programs also need libfabric, from the system.

The back end for PyTorch is in `warpweft.torch`.
"""

import re
from pathlib import Path

__all__ = ["get_cmake_dir", "get_include"]

_PREFIX = Path(__file__).resolve().parent


def get_include() -> str:
    """The folder to put on the compiler's include path."""
    installed = _PREFIX / "include"
    return str(installed if installed.is_dir() else _PREFIX.parents[1] / "include")  # the second is a checkout's


def get_cmake_dir() -> str:
    """The value for CMake's warpweft_DIR."""
    return str(_PREFIX / "share" / "cmake" / "warpweft")


__version__: str = re.findall(
    r'WARPWEFT_VERSION_STRING "(.*)"', Path(get_include(), "warpweft", "core", "config.hpp").read_text("utf-8")
)[0]
