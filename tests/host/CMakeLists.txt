warpweft_add_test(settings_test HOST_ONLY SOURCES settings_test.cpp OPTIMIZE -O0)
