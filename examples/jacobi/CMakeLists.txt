warpweft_add_example(jacobi jacobi.cpp)
warpweft_add_example_runs(jacobi RANKS 3 COMMAND jacobi)
