# warpweft_add_example(target file...)
function(warpweft_add_example target)
  warpweft_add_program(${target} SOURCES ${ARGN})
endfunction()

# warpweft_add_example_runs(name RANKS n COMMAND program argument... [LABELS label...])
#
# Two tests under warpweft-run: one on the direct route, and one over TCP.
function(warpweft_add_example_runs name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "RANKS" "COMMAND;LABELS")
  warpweft_add_run("${name}, direct" RANKS ${arg_RANKS} COMMAND ${arg_COMMAND} LABELS example ${arg_LABELS}
    ENVIRONMENT WARPWEFT_PROVIDER=tcp)
  warpweft_add_run("${name}, over TCP" RANKS ${arg_RANKS} COMMAND ${arg_COMMAND} LABELS example ${arg_LABELS}
    ENVIRONMENT WARPWEFT_PROVIDER=tcp WARPWEFT_DIRECT=0)
endfunction()

set(WARPWEFT_EXAMPLES "" CACHE STRING "The folders of examples/ to build, or nothing for all")
if(WARPWEFT_EXAMPLES)
  foreach(folder IN LISTS WARPWEFT_EXAMPLES)
    add_subdirectory(${folder})
  endforeach()
else()
  warpweft_add_folders(.)
endif()
