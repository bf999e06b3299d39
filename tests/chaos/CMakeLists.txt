# tools/dev/chaos.sh builds and runs it. Its kernels report through host memory, so it is for the CPU back end.
warpweft_add_program(chaos HOST_ONLY SOURCES chaos.cpp OPTIMIZE ${WARPWEFT_OPTIMIZE_TESTS})
set_target_properties(chaos PROPERTIES EXCLUDE_FROM_ALL ON)
