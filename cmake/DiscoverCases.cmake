# Read by CTest, with the variables that warpweft_add_cases wrote: asks a Catch2 program for its cases.
function(add_case name spec tags)
  set(all_labels ${labels} ${tags})
  list(FIND all_labels slow slow_at)
  if(slow_at EQUAL -1)
    list(APPEND all_labels quick)
  endif()
  add_test("${prefix}: ${name}" "${program}" "${spec}")
  set_tests_properties("${prefix}: ${name}" PROPERTIES
    LABELS "${all_labels}" ENVIRONMENT "${environment}" TIMEOUT ${timeout} SKIP_RETURN_CODE 77)
endfunction()

execute_process(COMMAND "${program}" --list-for-ctest ${filter} OUTPUT_VARIABLE calls RESULT_VARIABLE result)
if(result EQUAL 0)
  cmake_language(EVAL CODE "${calls}")
else()
  # A program that is missing or broken must fail, and not merely have no tests.
  get_filename_component(file "${program}" NAME)
  add_case("${file} lists its cases" --list-for-ctest "")
endif()
