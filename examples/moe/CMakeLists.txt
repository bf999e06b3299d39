warpweft_add_example(moe moe.cpp)
warpweft_add_example_runs(moe RANKS 3 COMMAND moe)
