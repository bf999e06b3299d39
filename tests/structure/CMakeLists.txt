# Tests of how the code is put together. They need no sanitizer, so those trees leave them out.
if(WARPWEFT_SANITIZE)
  return()
endif()

set(include "${PROJECT_SOURCE_DIR}/include")
file(GLOB_RECURSE headers CONFIGURE_DEPENDS RELATIVE "${include}" "${include}/*.hpp")
list(REMOVE_ITEM headers warpweft/mpi.hpp)  # which needs MPI; tests/launchers includes it first

function(add_script name script)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "LABELS")
  warpweft_add_run("structure: ${name}" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/${script}" ${arg_UNPARSED_ARGUMENTS}
    LABELS ${arg_LABELS} TIMEOUT 300)
endfunction()

# A GPU tree checks the headers that only it can compile.
if(NOT WARPWEFT_BACKEND STREQUAL "cpu")
  list(FILTER headers INCLUDE REGEX "/platform/(gpu|${WARPWEFT_BACKEND})/")
  if(WARPWEFT_BACKEND STREQUAL "cuda")
    set(compile "${CMAKE_CUDA_COMPILER}" -arch=sm_90 -x cu --cuda)
  else()
    separate_arguments(flags NATIVE_COMMAND "${CMAKE_CXX_FLAGS}")
    list(GET WARPWEFT_HIP_ARCHITECTURES 0 architecture)
    set(compile "${CMAKE_CXX_COMPILER}" ${flags} -x hip --offload-arch=${architecture} --cuda-device-only -fsyntax-only)
  endif()
  add_script("each header of the back end compiles alone" alone.sh ${headers} -- ${compile} -std=c++20 "-I${include}"
    LABELS slow integration)
  return()
endif()

list(FILTER headers EXCLUDE REGEX "/platform/(gpu|cuda|hip)/")
set(preprocess "${CMAKE_CXX_COMPILER}" -std=c++20 "-I${include}" "-I${Libfabric_INCLUDE_DIR}")
set(compile ${preprocess} -fsyntax-only)

# No precompiled header is used, since it would hide a missing include.
list(TRANSFORM headers REPLACE "^warpweft/(([a-z]+/)?).*" "\\1." OUTPUT_VARIABLE folders)
list(REMOVE_DUPLICATES folders)
foreach(folder IN LISTS folders)
  string(REPLACE "." "" folder "${folder}")
  set(members ${headers})
  if(folder)
    list(FILTER members INCLUDE REGEX "^warpweft/${folder}")
  else()
    list(FILTER members INCLUDE REGEX "^warpweft/[^/]*$")
  endif()
  set(labels slow)
  if(NOT folder MATCHES "^(core|util|device)/$")  # the upper layers take seconds for each header
    list(APPEND labels integration)
  endif()
  add_script("each header in warpweft/${folder} compiles alone" alone.sh ${members} -- ${compile} LABELS ${labels})
endforeach()

add_script("each layer includes only those below it" rules.sh layers "${PROJECT_SOURCE_DIR}")
add_script("vendors are named only in platform/" rules.sh vendors "${PROJECT_SOURCE_DIR}")
add_script("the kernel side needs no libfabric header" kernel_side.sh ${preprocess})
add_script("mistakes do not compile" refused.sh "${CMAKE_CURRENT_SOURCE_DIR}/mistakes.cpp" ${compile})
add_script("a copy of include/ and one plain command build a program" plain_command.sh
  "${PROJECT_SOURCE_DIR}" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "${CMAKE_CXX_COMPILER}")

# Every header in one file. The lint checks the library through it.
list(TRANSFORM headers REPLACE ".+" "#include <\\0>\n" OUTPUT_VARIABLE lines)
list(JOIN lines "" lines)
file(CONFIGURE OUTPUT all_headers.cpp CONTENT "${lines}")
warpweft_add_program(warpweft_all_headers TYPE OBJECT OPTIMIZE -O0 SOURCES "${CMAKE_CURRENT_BINARY_DIR}/all_headers.cpp")

foreach(library sender receiver)
  warpweft_add_program(structure_${library} TYPE SHARED OPTIMIZE -O0 SOURCES ${library}.cpp)
  set_target_properties(structure_${library} PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
endforeach()
warpweft_add_program(two_libraries HEADER_ONLY OPTIMIZE -O0 SOURCES two_libraries.cpp
  LIBRARIES warpweft_all_headers structure_sender structure_receiver)
warpweft_add_example_runs("structure: two shared libraries use one world's views" RANKS 2 COMMAND two_libraries)
