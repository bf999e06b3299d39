warpweft_add_program(links SOURCES links.cpp)
set_target_properties(links PROPERTIES EXCLUDE_FROM_ALL ON)
