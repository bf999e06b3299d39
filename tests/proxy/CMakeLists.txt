warpweft_add_test(proxy_test HOST_ONLY SOURCES proxy_test.cpp)
