warpweft_add_example(shuffle shuffle.cpp)
warpweft_add_example_runs(shuffle RANKS 3 COMMAND shuffle)
if(WARPWEFT_BACKEND STREQUAL "cpu")
  warpweft_add_run("shuffle: odd files" LABELS example no-sanitizer
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/odd_files.sh" "${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
endif()
