warpweft_add_example(hello hello.cpp)
warpweft_add_run("hello: a world of one, with no launcher" COMMAND hello LABELS example)
warpweft_add_example_runs("hello: three ranks" RANKS 3 COMMAND hello)
