warpweft_add_program(warpweft-run HOST_ONLY SOURCES run.cpp OPTIMIZE -O1)
