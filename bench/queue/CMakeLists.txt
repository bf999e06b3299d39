warpweft_add_program(queue-bench SOURCES queue.cpp LIBRARIES bench_harness)
warpweft_add_run("bench: messages leave the right data" RANKS 2
  COMMAND queue-bench --work put_async,put_signal --sizes 4K,100000 --repeats 40 --rounds 1
  LABELS example ENVIRONMENT WARPWEFT_PROVIDER=tcp)
