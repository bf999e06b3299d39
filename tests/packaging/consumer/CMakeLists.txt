# A user's project. consume.sh copies it out of the checkout, with the first example as app.cpp.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)
enable_testing()
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

if(GIT_URL)
  include(FetchContent)
  FetchContent_Declare(warpweft GIT_REPOSITORY "${GIT_URL}" GIT_TAG main)
  FetchContent_MakeAvailable(warpweft)
elseif(SUBDIRECTORY)
  add_subdirectory("${SUBDIRECTORY}" warpweft)
else()
  find_package(warpweft ${VERSION} REQUIRED ${COMPONENTS})
  message(STATUS "warpweft ${warpweft_VERSION} has its headers in ${warpweft_INCLUDE_DIR}")
endif()

add_executable(app app.cpp)
target_link_libraries(app PRIVATE warpweft::cpu)
