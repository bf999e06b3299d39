warpweft_add_program(warpweft-info SOURCES info.cpp)
