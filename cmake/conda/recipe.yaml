# A conda package of the headers and the CMake package: rattler-build build --recipe cmake/conda -c conda-forge
package:
  name: warpweft
  version: 0.1.0

source:
  path: ../..

build:
  noarch: generic
  script:
    - cmake -G Ninja -B conda-tree -DWARPWEFT_HEADERS_ONLY=ON -DCMAKE_INSTALL_PREFIX="$PREFIX"
    - cmake --install conda-tree

requirements:
  build:
    - cmake >=3.22
    - ninja
  run:
    - libfabric >=1.17

tests:
  - package_contents:
      files:
        - include/warpweft/warpweft.hpp
        - share/cmake/warpweft/warpweftConfig.cmake

about:
  summary: Communication from inside GPU kernels, over libfabric
  license: MIT
  license_file: LICENSE
