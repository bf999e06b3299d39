warpweft_add_test(fabric_test HOST_ONLY OPTIMIZE -O0 SOURCES endpoint_test.cpp)
