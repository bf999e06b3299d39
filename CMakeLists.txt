cmake_minimum_required(VERSION 3.22)

file(STRINGS include/warpweft/core/config.hpp version_line REGEX "define WARPWEFT_VERSION_STRING")
string(REGEX MATCH "[0-9]+\\.[0-9]+\\.[0-9]+" version "${version_line}")
project(warpweft VERSION ${version} LANGUAGES CXX DESCRIPTION "Communication from inside GPU kernels, over libfabric")

list(APPEND CMAKE_MODULE_PATH "${PROJECT_SOURCE_DIR}/cmake")
include(WarpweftLibrary)

# A project that embeds this one gets the library's targets and nothing else.
if(NOT PROJECT_IS_TOP_LEVEL)
  return()
endif()

option(BUILD_TESTING "Build the tests, which need Catch2" ON)
include(WarpweftPrograms)
include(WarpweftTests)
if(BUILD_TESTING)
  enable_testing()
endif()

warpweft_add_folders(tools)
add_subdirectory(examples)
add_subdirectory(bench)
if(BUILD_TESTING)
  add_subdirectory(tests)
endif()
