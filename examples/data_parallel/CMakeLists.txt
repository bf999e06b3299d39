warpweft_add_example(data_parallel data_parallel.cpp)
warpweft_add_example_runs(data_parallel RANKS 3 COMMAND data_parallel)
if(WARPWEFT_BACKEND STREQUAL "cpu")
  warpweft_add_run("data_parallel: loses a rank and finishes" LABELS example
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/lose_a_rank.sh" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endif()
