"""A Conan 2 package of the headers and the CMake package: conan create cmake/conan

libfabric comes from the system, because a cluster's own build of it is the one that knows its NICs.
"""

import re
from pathlib import Path

from conan import ConanFile
from conan.tools.files import copy


class Warpweft(ConanFile):
    name = "warpweft"
    description = "Communication from inside GPU kernels, over libfabric"
    license = "MIT"
    package_type = "header-library"
    no_copy_source = True

    @property
    def _checkout(self):
        return Path(self.recipe_folder).parents[1]

    def set_version(self):
        config = (self._checkout / "include/warpweft/core/config.hpp").read_text(encoding="utf-8")
        self.version = re.search(r'WARPWEFT_VERSION_STRING "(.+)"', config)[1]

    def export_sources(self):
        for pattern in ("CMakeLists.txt", "LICENSE", "include/*", "cmake/*.cmake", "cmake/*.in"):
            copy(self, pattern, self._checkout, self.export_sources_folder, excludes="build*")

    def package(self):
        self.run(f'cmake -S "{self.source_folder}" -B "{self.build_folder}/tree" -DWARPWEFT_HEADERS_ONLY=ON')
        self.run(f'cmake --install "{self.build_folder}/tree" --prefix "{self.package_folder}"')
        copy(self, "LICENSE", self.source_folder, Path(self.package_folder, "licenses"))

    def package_info(self):
        self.cpp_info.bindirs = []
        self.cpp_info.libdirs = []
        self.cpp_info.system_libs = ["fabric", "pthread", "dl"]
        # CMake projects get our own package, which has a target for each back end.
        self.cpp_info.set_property("cmake_find_mode", "none")
        self.cpp_info.builddirs = ["share/cmake/warpweft"]
