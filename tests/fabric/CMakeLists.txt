# libfabric loads every lib*-fi.so in FI_PROVIDER_PATH, so the model of Ultra Ethernet has a folder to itself.
set(providers "${PROJECT_BINARY_DIR}/providers")
warpweft_add_program(uet-fi HOST_ONLY TYPE MODULE SOURCES uet/provider.cpp OPTIMIZE -O1)
set_target_properties(uet-fi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${providers}" CXX_VISIBILITY_PRESET hidden)

warpweft_add_test(fabric_test HOST_ONLY NO_CASES OPTIMIZE -O0
  SOURCES endpoint_test.cpp nics_test.cpp rails_test.cpp uet_test.cpp)
add_dependencies(fabric_test uet-fi)
if(NOT WARPWEFT_BACKEND STREQUAL "cpu")
  set_target_properties(uet-fi PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

# Loading libfabric takes a fifth of a second, so cases share a process.
foreach(tag nics rails uet)
  warpweft_add_run("fabric: ${tag}" COMMAND fabric_test "[${tag}]" LABELS libfabric
    ENVIRONMENT "FI_PROVIDER_PATH=${providers}")
endforeach()

# `lacks` excludes the cases that need what the provider does not have.
function(add_endpoint_test name provider lacks)
  warpweft_add_run("fabric: endpoints on ${name}" COMMAND fabric_test "[endpoint]${lacks}" LABELS libfabric
    ENVIRONMENT "WW_TEST_PROVIDER=${provider}" ${ARGN})
endfunction()

set(rxm "tcp\\$<SEMICOLON>ofi_rxm")
set(uet "FI_PROVIDER_PATH=${providers}" WW_TEST_UET)
add_endpoint_test(tcp tcp "")
add_endpoint_test(rxm "${rxm}" "")
add_endpoint_test(rxd udp "~[sleep]")
add_endpoint_test(shm shm "~[sleep]~[ordered]")
add_endpoint_test("UET base" uet "~[sleep]~[ordered]~[read]~[cq_data]" ${uet}=base)
add_endpoint_test("UET full-cq" uet "~[sleep]~[ordered]~[delivery]" ${uet}=full-cq)
