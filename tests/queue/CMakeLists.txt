include("${PROJECT_SOURCE_DIR}/tests/support/harness.cmake")
warpweft_add_scenarios(queue_test SOURCES queue_test.cpp)

set(tcp WARPWEFT_DIRECT=0)
set(processes WW_TEST_RANKS=processes)
set(guarded WARPWEFT_CPU_MEMORY=guarded ${processes})
set(nic ${tcp} "FI_PROVIDER_PATH=${PROJECT_BINARY_DIR}/providers" WW_TEST_NIC)

warpweft_add_configuration(queue_test "direct, threads")
warpweft_add_configuration(queue_test "TCP, processes" ENVIRONMENT ${tcp} ${processes})

function(add_queue_run name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FILTER" "LABELS")
  warpweft_add_configuration(queue_test "${name}" CPU_ONLY FILTER ${arg_FILTER} LABELS no-sanitizer ${arg_LABELS}
    ENVIRONMENT ${arg_UNPARSED_ARGUMENTS})
endfunction()

add_queue_run("mixed ranks, guarded memory" ${guarded} WW_TEST_MIX=1 FILTER "[data]")
add_queue_run("modelled mlx5, device memory, rails that come and go" ${nic}=mlx5 WARPWEFT_PROVIDER=verbs
  WARPWEFT_INTERFACE=mlx5_0,mlx5_1 WW_TEST_RESTLESS_RAILS=1 ${guarded} FILTER "[data]")
add_queue_run("lost, stopped and idle ranks, direct" FILTER "[once]")
add_queue_run("lost, stopped and idle ranks, TCP" ${tcp} FILTER "[once]")

set(rare LABELS slow integration)
add_queue_run("direct, guarded memory" ${guarded} ${rare})
add_queue_run("TCP, rails that come and go" ${tcp} WARPWEFT_INTERFACE=lo,lo WW_TEST_RESTLESS_RAILS=1 ${rare})
add_queue_run("rxm over tcp" ${tcp} "WARPWEFT_PROVIDER=tcp\\$<SEMICOLON>ofi_rxm" ${rare})
add_queue_run("modelled efa" ${nic}=efa WARPWEFT_PROVIDER=efa WARPWEFT_INTERFACE=efa_0 ${guarded} ${rare})
add_queue_run("UET base" ${nic}=uet-base WARPWEFT_PROVIDER=uet WARPWEFT_FABRIC_JOB_ID=70000 WARPWEFT_INTERFACE=uet0 ${rare})
add_queue_run("ten times the data and the ranks, direct" FILTER "[slow]" ${rare})
add_queue_run("ten times the data and the ranks, TCP" ${tcp} FILTER "[slow]" ${rare})
