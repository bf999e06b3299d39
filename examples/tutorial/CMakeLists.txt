if(WARPWEFT_SANITIZE)
  return()
endif()

warpweft_add_example(tutorial tutorial.cpp)
warpweft_add_example_runs("tutorial: three ranks" RANKS 3 COMMAND tutorial)
warpweft_add_run("tutorial: the page quotes the code that is compiled"
  COMMAND "${PROJECT_SOURCE_DIR}/tests/structure/quotes.sh" "${PROJECT_SOURCE_DIR}/docs/tutorial.md"
          "${CMAKE_CURRENT_SOURCE_DIR}/tutorial.cpp")
