include("${PROJECT_SOURCE_DIR}/tests/support/harness.cmake")
warpweft_add_scenarios(moe_test SOURCES moe_test.cpp)

set(shared "[data],[order]")
set(network WW_TEST_RANKS=processes WARPWEFT_DIRECT=0)
set(guarded WW_TEST_RANKS=processes WARPWEFT_CPU_MEMORY=guarded WW_TEST_SCALE=5)
set(modelled "FI_PROVIDER_PATH=${PROJECT_BINARY_DIR}/providers")
set(uet ${modelled} WARPWEFT_PROVIDER=uet WARPWEFT_INTERFACE=uet0 WARPWEFT_FABRIC_JOB_ID=7)

warpweft_add_configuration(moe_test direct FILTER "${shared},[failure],[once]~[long]")
warpweft_add_configuration(moe_test "late ranks and large batches" FILTER "[long]" LABELS no-sanitizer)
warpweft_add_configuration(moe_test TCP FILTER "${shared},[failure]" LABELS no-sanitizer
  ENVIRONMENT ${network} WW_TEST_MAX_RANKS=4)
warpweft_add_configuration(moe_test "mixed lanes and routes" FILTER "${shared}" CPU_ONLY
  ENVIRONMENT WW_TEST_MIX=1 WW_TEST_SCALE=10 WW_TEST_MAX_RANKS=4 WW_TEST_RING_SLOTS=4)
warpweft_add_configuration(moe_test "guarded memory, mixed" FILTER "${shared}" CPU_ONLY LABELS no-sanitizer
  ENVIRONMENT ${guarded} WW_TEST_MIX=1 WW_TEST_MAX_RANKS=3)
warpweft_add_configuration(moe_test "unordered delivery" FILTER "${shared}" CPU_ONLY LABELS no-sanitizer
  ENVIRONMENT ${uet} WW_TEST_NIC=uet-base-cq WARPWEFT_DIRECT=0 WW_TEST_SCALE=20 WW_TEST_MAX_RANKS=4)

function(add_long_configuration name)
  warpweft_add_configuration(moe_test "${name}" FILTER "${shared}" CPU_ONLY LABELS no-sanitizer slow integration
    TIMEOUT 300 ENVIRONMENT WW_TEST_SCALE=10 ${ARGN})
endfunction()
add_long_configuration("warps of 32" WARPWEFT_CPU_WARP=32 WARPWEFT_CPU_LANES=37 WW_TEST_MAX_RANKS=3)
add_long_configuration("warps of 64, TCP" WARPWEFT_CPU_WARP=64 WARPWEFT_CPU_LANES=67 WARPWEFT_DIRECT=0 WW_TEST_MAX_RANKS=2)
add_long_configuration("guarded memory, TCP" ${guarded} WARPWEFT_DIRECT=0 WW_TEST_MAX_RANKS=4)
add_long_configuration("rxm over tcp" ${network} "WARPWEFT_PROVIDER=tcp\\$<SEMICOLON>ofi_rxm" WW_TEST_MAX_RANKS=4)
add_long_configuration("rxd over udp" ${network} WARPWEFT_PROVIDER=udp WW_TEST_MAX_RANKS=4)
add_long_configuration("shm provider" ${network} WARPWEFT_PROVIDER=shm WW_TEST_MAX_RANKS=4)
add_long_configuration("UET hmem-cq" ${uet} WW_TEST_NIC=uet-hmem-cq ${guarded} WARPWEFT_DIRECT=0 WW_TEST_MAX_RANKS=3)
foreach(nic mlx5:verbs:mlx5_0 thor2:verbs:bnxt_re0 efa:efa:efa_0 cxi:cxi:cxi0)
  string(REPLACE ":" ";" nic ${nic})
  list(POP_FRONT nic name provider interface)
  add_long_configuration("modelled ${name}" ${modelled} WW_TEST_NIC=${name} WARPWEFT_PROVIDER=${provider}
    WARPWEFT_INTERFACE=${interface} ${guarded} WARPWEFT_DIRECT=0 WW_TEST_MAX_RANKS=3)
endforeach()

if(WARPWEFT_BACKEND STREQUAL "cpu")
  warpweft_add_run("moe_test: uneven hosts" LABELS no-sanitizer
    COMMAND "${PROJECT_SOURCE_DIR}/tests/collectives/hosts.sh" "$<TARGET_FILE:moe_test>" 1 2 1 2 1)
  warpweft_add_run("moe_test: the 8-bit floats against PyTorch" LABELS no-sanitizer slow integration TIMEOUT 900
    COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/against_pytorch.sh" "${CMAKE_CXX_COMPILER}")
endif()
