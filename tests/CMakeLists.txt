find_package(Catch2 REQUIRED)

# Catch2 itself is compiled once, with the same flags in every tree, so that ccache can share it between them.
add_library(warpweft_catch STATIC support/catch_main.cpp)
target_include_directories(warpweft_catch PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
target_compile_definitions(warpweft_catch PUBLIC WARPWEFT_CATCH_MAJOR=${Catch2_VERSION_MAJOR})
target_compile_options(warpweft_catch PRIVATE -O0 -g0)
target_link_libraries(warpweft_catch PUBLIC Catch2::Catch2)

warpweft_add_folders(.)
