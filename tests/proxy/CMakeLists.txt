warpweft_add_test(proxy_test HOST_ONLY SOURCES proxy_test.cpp)

find_program(WARPWEFT_PYTHON python3)
if(WARPWEFT_BACKEND STREQUAL "cpu" AND WARPWEFT_PYTHON)
  warpweft_add_run("proxy: one trace holds every rank's operations and waits" ENVIRONMENT WARPWEFT_PROVIDER=tcp
    COMMAND "${WARPWEFT_PYTHON}" "${CMAKE_CURRENT_SOURCE_DIR}/trace.py" $<TARGET_FILE:warpweft-run> -n 3
      $<TARGET_FILE:hello>)
endif()
