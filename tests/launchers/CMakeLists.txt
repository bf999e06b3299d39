function(add_run_test case behaviour)
  warpweft_add_run("warpweft-run: ${behaviour}" LABELS no-sanitizer
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/run_test.sh" "$<TARGET_FILE:warpweft-run>" ${case})
endfunction()

add_run_test(output "passes on input and output, in whole lines")
add_run_test(status "exits with the first failure's status")
add_run_test(signals "passes signals on")
add_run_test(leftovers "leaves no process behind, even when it is killed")

# tools/dev/launchers.sh, launchers-slow.sh and scale.sh run it too.
if(WARPWEFT_BACKEND STREQUAL "cpu")
  warpweft_add_program(census SOURCES census.cpp OPTIMIZE ${WARPWEFT_OPTIMIZE_TESTS})
  warpweft_add_run("warpweft-run: starts a job that makes two worlds in turn" RANKS 3 COMMAND census)
endif()
