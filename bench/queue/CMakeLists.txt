warpweft_add_program(queue-bench SOURCES queue.cpp LIBRARIES bench_harness)
if(NOT WARPWEFT_BACKEND STREQUAL "cpu")  # `./dev bundle` builds it by name
  set_target_properties(queue-bench PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()
warpweft_add_run("bench: messages leave the right data" RANKS 2
  COMMAND queue-bench --work put_async,put_signal --sizes 4K,100000 --repeats 40 --rounds 1
  LABELS example ENVIRONMENT WARPWEFT_PROVIDER=tcp)
