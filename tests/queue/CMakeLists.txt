include("${PROJECT_SOURCE_DIR}/tests/support/harness.cmake")
warpweft_add_scenarios(queue_test SOURCES queue_test.cpp)

set(tcp WARPWEFT_DIRECT=0)
set(processes WW_TEST_RANKS=processes)
set(guarded WARPWEFT_CPU_MEMORY=guarded ${processes})
set(nic ${tcp} "FI_PROVIDER_PATH=${PROJECT_BINARY_DIR}/providers" FI_TCP_MAX_RX_SIZE=256 WW_TEST_NIC)
set(uet WARPWEFT_PROVIDER=uet WARPWEFT_FABRIC_JOB_ID=70000 ${nic})
set(restless WW_TEST_RESTLESS_RAILS=1)

warpweft_add_configuration(queue_test "direct, threads")
warpweft_add_configuration(queue_test "TCP, processes" ENVIRONMENT ${tcp} ${processes})
# The scenarios that launch no kernel, so that the sanitizers see the threads which copy device memory.
warpweft_add_configuration(queue_test "endings, guarded memory" CPU_ONLY FILTER "[destroy]~[once],[cancel]"
  ENVIRONMENT WARPWEFT_CPU_MEMORY=guarded)

function(add_queue_run name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "FILTER" "LABELS")
  warpweft_add_configuration(queue_test "${name}" CPU_ONLY FILTER ${arg_FILTER} LABELS no-sanitizer ${arg_LABELS}
    ENVIRONMENT ${arg_UNPARSED_ARGUMENTS})
endfunction()

add_queue_run("mixed ranks, guarded memory" ${guarded} WW_TEST_MIX=1 FILTER "[data]")
add_queue_run("UET hmem-cq, device memory, rails that come and go" ${uet}=uet-hmem-cq WARPWEFT_INTERFACE=uet0,uet1
  ${restless} ${guarded} FILTER "[data]")
add_queue_run("lost, stopped and idle ranks, direct" FILTER "[once]")
add_queue_run("stopped ranks, TCP on two rails" ${tcp} WARPWEFT_INTERFACE=lo,lo FILTER "[stall]")

set(rare LABELS slow integration)
add_queue_run("lost, stopped and idle ranks, TCP" ${tcp} FILTER "[once]" ${rare})
add_queue_run("stopped ranks, guarded memory, TCP on two rails" ${tcp} ${guarded} WARPWEFT_INTERFACE=lo,lo
  FILTER "[stall]" ${rare})
add_queue_run("stopped ranks, guarded memory" ${guarded} FILTER "[stall]" ${rare})
add_queue_run("TCP, a proxy thread" ${tcp} WARPWEFT_PROGRESS=thread ${rare})
add_queue_run("direct, guarded memory" ${guarded} ${rare})
add_queue_run("TCP, rails that come and go" ${tcp} WARPWEFT_INTERFACE=lo,lo ${restless} ${rare})
add_queue_run("rxm over tcp" ${tcp} "WARPWEFT_PROVIDER=tcp\\$<SEMICOLON>ofi_rxm" ${rare})
add_queue_run("modelled efa" ${nic}=efa WARPWEFT_PROVIDER=efa WARPWEFT_INTERFACE=efa_0 ${guarded} ${rare})
add_queue_run("modelled mlx5, device memory, rails that come and go" ${nic}=mlx5 WARPWEFT_PROVIDER=verbs
  WARPWEFT_INTERFACE=mlx5_0,mlx5_1 ${restless} ${guarded} FILTER "[data]" ${rare})
add_queue_run("modelled cxi, rails that come and go" ${nic}=cxi WARPWEFT_PROVIDER=cxi WARPWEFT_INTERFACE=cxi0,cxi1
  ${restless} ${rare})
add_queue_run("UET base, rails that come and go" ${uet}=uet-base WARPWEFT_INTERFACE=uet0,uet1 ${restless} ${rare})
add_queue_run("ten times the data and the ranks, direct" FILTER "[budget][slow]" ${rare})
add_queue_run("ten times the data and the ranks, TCP" ${tcp} FILTER "[budget][slow]" ${rare})
if(WARPWEFT_BACKEND STREQUAL "cpu")
  warpweft_add_run("queue_test: a reset connection" LABELS no-sanitizer slow integration
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/reset.sh" $<TARGET_FILE:queue_test>)
endif()
