# How tests are registered with CTest. A test is labelled `quick` unless it is labelled `slow`, and one that exits
# with 77 is reported as skipped. Those labelled `no-sanitizer` are left out of the sanitizers' runs.
set(warpweft_default_timeout 120)

# warpweft_add_run(name COMMAND program argument... [RANKS n] [LABELS label...] [ENVIRONMENT NAME=value...]
#                  [TIMEOUT seconds])
#
# One test that runs a command, with RANKS under warpweft-run. `program` may be a target. In a GPU tree, a test labelled
# `example` is skipped on a machine that has no such GPU.
function(warpweft_add_run name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RANKS;TIMEOUT" "COMMAND;LABELS;ENVIRONMENT")
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program "$<TARGET_FILE:${program}>")
  endif()
  if(arg_RANKS)
    list(PREPEND program "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/warpweft-run" -n ${arg_RANKS})
  endif()
  if("example" IN_LIST arg_LABELS AND NOT WARPWEFT_BACKEND STREQUAL "cpu")
    list(PREPEND program "${PROJECT_SOURCE_DIR}/tests/structure/if_gpu.sh" ${WARPWEFT_BACKEND})
  endif()
  if(NOT "slow" IN_LIST arg_LABELS)
    list(APPEND arg_LABELS quick)
  endif()
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT ${warpweft_default_timeout})
  endif()
  add_test(NAME "${name}" COMMAND ${program} ${arg_COMMAND})
  set_tests_properties("${name}" PROPERTIES
    LABELS "${arg_LABELS}" ENVIRONMENT "${arg_ENVIRONMENT}" TIMEOUT ${arg_TIMEOUT} SKIP_RETURN_CODE 77)
endfunction()

# warpweft_add_cases(target PREFIX text [FILTER spec] [LABELS label...] [ENVIRONMENT NAME=value...] [TIMEOUT seconds])
#
# One test, named "PREFIX: case", for each case of a Catch2 program that matches FILTER. A case's tags become labels.
function(warpweft_add_cases target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "PREFIX;FILTER;TIMEOUT" "LABELS;ENVIRONMENT")
  if(NOT arg_TIMEOUT)
    set(arg_TIMEOUT ${warpweft_default_timeout})
  endif()
  string(MD5 id "${ARGV}")
  set(script "${CMAKE_CURRENT_BINARY_DIR}/${target}-${id}.cmake")
  file(GENERATE OUTPUT "${script}" CONTENT "\
set(program [==[$<TARGET_FILE:${target}>]==])
set(prefix [==[${arg_PREFIX}]==])
set(filter [==[${arg_FILTER}]==])
set(labels [==[${arg_LABELS}]==])
set(environment [==[${arg_ENVIRONMENT}]==])
set(timeout ${arg_TIMEOUT})
include([==[${CMAKE_CURRENT_FUNCTION_LIST_DIR}/DiscoverCases.cmake]==])
")
  set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES "${script}")
endfunction()

# warpweft_add_test(target SOURCES file... [HOST_SOURCES file...] [LIBRARIES target...] [HOST_ONLY] [OPTIMIZE flag...]
#                   [NO_CASES] [LABELS label...] [ENVIRONMENT NAME=value...] [TIMEOUT seconds])
#
# A Catch2 program, and unless NO_CASES is given, a test for each of its cases. GPU trees leave out HOST_ONLY ones.
function(warpweft_add_test target)
  cmake_parse_arguments(PARSE_ARGV 1 arg "HOST_ONLY;NO_CASES" "TIMEOUT"
    "SOURCES;HOST_SOURCES;LIBRARIES;OPTIMIZE;LABELS;ENVIRONMENT")
  if(NOT arg_OPTIMIZE)
    set(arg_OPTIMIZE ${WARPWEFT_OPTIMIZE_TESTS})
  endif()
  if(arg_HOST_ONLY)
    set(host_only HOST_ONLY)
  endif()
  warpweft_add_program(${target} ${host_only} SOURCES ${arg_SOURCES} HOST_SOURCES ${arg_HOST_SOURCES}
    LIBRARIES warpweft_catch ${arg_LIBRARIES} OPTIMIZE ${arg_OPTIMIZE})

  if(arg_HOST_ONLY AND NOT WARPWEFT_BACKEND STREQUAL "cpu")
    set_target_properties(${target} PROPERTIES EXCLUDE_FROM_ALL ON)
  elseif(NOT arg_NO_CASES)
    cmake_path(GET CMAKE_CURRENT_SOURCE_DIR FILENAME folder)
    warpweft_add_cases(${target} PREFIX ${folder}
      LABELS ${arg_LABELS} ENVIRONMENT ${arg_ENVIRONMENT} TIMEOUT ${arg_TIMEOUT})
  endif()
endfunction()
