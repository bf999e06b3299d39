# Installs the headers, the CMake package and the pkg-config file. None of them names the prefix, so it can be moved.
include(CMakePackageConfigHelpers)
if(NOT DEFINED CMAKE_SIZEOF_VOID_P)
  set(CMAKE_SIZEOF_VOID_P 8)  # No compiler is known yet. It only decides the libraries' folder, where nothing goes.
endif()
include(GNUInstallDirs)

set(package_dir "${CMAKE_INSTALL_DATADIR}/cmake/warpweft")
configure_package_config_file("${CMAKE_CURRENT_LIST_DIR}/warpweftConfig.cmake.in" warpweftConfig.cmake
  INSTALL_DESTINATION "${package_dir}" PATH_VARS CMAKE_INSTALL_INCLUDEDIR NO_SET_AND_CHECK_MACRO)
# Source written for one release builds with every later one.
write_basic_package_version_file(warpweftConfigVersion.cmake COMPATIBILITY AnyNewerVersion ARCH_INDEPENDENT)

file(RELATIVE_PATH pkgconfig_to_include "${CMAKE_INSTALL_FULL_DATADIR}/pkgconfig" "${CMAKE_INSTALL_FULL_INCLUDEDIR}")
configure_file("${CMAKE_CURRENT_LIST_DIR}/warpweft.pc.in" warpweft.pc @ONLY)

install(DIRECTORY include/warpweft TYPE INCLUDE)
install(FILES "${PROJECT_BINARY_DIR}/warpweftConfig.cmake" "${PROJECT_BINARY_DIR}/warpweftConfigVersion.cmake"
  cmake/FindLibfabric.cmake cmake/WarpweftLibrary.cmake DESTINATION "${package_dir}")
install(FILES "${PROJECT_BINARY_DIR}/warpweft.pc" DESTINATION "${CMAKE_INSTALL_DATADIR}/pkgconfig")
install(FILES LICENSE TYPE DOC)
