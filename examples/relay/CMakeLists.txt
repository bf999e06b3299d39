warpweft_add_example(relay relay.cpp)
warpweft_add_example_runs("relay: made-up data" RANKS 4 COMMAND relay)
if(WARPWEFT_BACKEND STREQUAL "cpu")
  warpweft_add_run("relay: odd files" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/odd_files.sh" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}"
    LABELS example no-sanitizer)
endif()
