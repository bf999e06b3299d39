"""Says where warpweft's C++ headers and CMake package are. Programs also need libfabric, from the system."""

from importlib.metadata import version
from pathlib import Path

__all__ = ["get_cmake_dir", "get_include"]
__version__ = version(__name__)

_PREFIX = Path(__file__).resolve().parent


def get_include() -> str:
    """The folder to put on the compiler's include path."""
    return str(_PREFIX / "include")


def get_cmake_dir() -> str:
    """The value for CMake's warpweft_DIR."""
    return str(_PREFIX / "share" / "cmake" / "warpweft")
