warpweft_add_program(warpweft_harness TYPE STATIC SOURCES script.cpp HOST_SOURCES rank.cpp runner.cpp
  LIBRARIES warpweft_catch OPTIMIZE ${WARPWEFT_OPTIMIZE_TESTS})
