warpweft_add_program(warpweft_harness TYPE STATIC SOURCES rank.cpp script.cpp HOST_SOURCES runner.cpp
  LIBRARIES warpweft_catch OPTIMIZE ${WARPWEFT_OPTIMIZE_TESTS})
