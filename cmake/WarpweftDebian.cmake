# `cpack` in a build tree makes a Debian package of the headers and the tools.
set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The warpweft authors")
set(CPACK_PACKAGE_DESCRIPTION "A header-only C++20 library of puts, gets, signals, atomics and collectives for CUDA,
HIP and CPU kernels, with a launcher, a diagnostic tool and a benchmark.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION libdevel)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "libfabric-dev (>= 1.17)")
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
include(CPack)
