# libfabric loads every lib*-fi.so in FI_PROVIDER_PATH, so the model of NICs has a folder to itself.
set(providers "${PROJECT_BINARY_DIR}/providers")
# Each endpoint of the model opens a tcp domain, for which libfabric 2 zeroes 1,024 buffers. At their usual 16 KiB, that
# would leave rails that come and go no time for traffic.
set(profile "FI_PROVIDER_PATH=${providers}" FI_TCP_MAX_RX_SIZE=256 WW_TEST_NIC)
warpweft_add_program(model-fi HOST_ONLY TYPE MODULE SOURCES model/provider.cpp OPTIMIZE -O1)
set_target_properties(model-fi PROPERTIES LIBRARY_OUTPUT_DIRECTORY "${providers}" CXX_VISIBILITY_PRESET hidden)
# libfabric's tables grow with its version. A source's options come last, which Clang needs.
set_source_files_properties(model/provider.cpp PROPERTIES COMPILE_OPTIONS -Wno-missing-field-initializers)

warpweft_add_test(fabric_test HOST_ONLY NO_CASES OPTIMIZE -O0 SOURCES fabric_test.cpp)
target_include_directories(fabric_test PRIVATE "${PROJECT_SOURCE_DIR}/tools")
add_dependencies(fabric_test model-fi)
if(NOT WARPWEFT_BACKEND STREQUAL "cpu")
  set_target_properties(model-fi PROPERTIES EXCLUDE_FROM_ALL ON)
  return()
endif()

# Loading libfabric takes a fifth of a second, so cases share a process.
foreach(tag bare info nics rails uet)
  warpweft_add_run("fabric: ${tag}" COMMAND fabric_test "[${tag}]" LABELS libfabric
    ENVIRONMENT "FI_PROVIDER_PATH=${providers}")
endforeach()

foreach(nic mlx5 thor2 efa cxi)
  warpweft_add_run("fabric: rules of ${nic}" COMMAND fabric_test "[${nic}]" LABELS libfabric
    ENVIRONMENT ${profile}=${nic})
endforeach()

# `lacks` excludes the cases that need what the provider does not have.
function(add_endpoint_test name provider lacks)
  warpweft_add_run("fabric: endpoints on ${name}" COMMAND fabric_test "[endpoint]${lacks}" LABELS libfabric
    ENVIRONMENT "WW_TEST_PROVIDER=${provider}" ${ARGN})
endfunction()

set(rxm "tcp\\$<SEMICOLON>ofi_rxm")
add_endpoint_test(tcp tcp "")
add_endpoint_test(rxm "${rxm}" "")
add_endpoint_test(rxd udp "~[sleep]")
add_endpoint_test(shm shm "~[sleep]~[ordered]")
add_endpoint_test("UET base" uet "~[sleep]~[ordered]~[read]~[cq_data]" ${profile}=uet-base)
add_endpoint_test("UET full-cq" uet "~[sleep]~[ordered]~[delivery]" ${profile}=uet-full-cq)
add_endpoint_test("modelled mlx5" verbs "~[sleep]~[delivery]" ${profile}=mlx5)

warpweft_add_run("fabric: warpweft-info" LABELS no-sanitizer
  COMMAND ${CMAKE_COMMAND} "-DBIN=${CMAKE_RUNTIME_OUTPUT_DIRECTORY}" "-DPROVIDERS=${providers}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/info.cmake")

# The conformance suite on each provider. tools/dev/libfabric.sh runs these again on a newer libfabric.
function(add_conformance name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "SANITIZED;INTEGRATION" "FILTER" "")
  if(NOT arg_SANITIZED)
    set(labels no-sanitizer)
  endif()
  if(arg_INTEGRATION)
    list(APPEND labels slow integration)
  endif()
  warpweft_add_configuration(conformance "${name}" FILTER ${arg_FILTER} LABELS libfabric ${labels}
    ENVIRONMENT WARPWEFT_DIRECT=0 WW_TEST_SCALE=10 ${arg_UNPARSED_ARGUMENTS})
endfunction()

set(processes WW_TEST_RANKS=processes)
add_conformance("native tcp" ${processes})
add_conformance("native tcp, two rails" SANITIZED WARPWEFT_INTERFACE=lo,lo)
# No rail comes or goes until every rank has taken part, so a scenario that needs traffic past a paused rank is left out.
set(order "[order]~a stalled peer*")
set(traffic "[data],${order},[atomic],[property]")
set(restless WARPWEFT_INTERFACE=lo,lo WW_TEST_RESTLESS_RAILS=1)
add_conformance("native tcp, rails that come and go" SANITIZED FILTER ${traffic} ${restless})
add_conformance("native tcp, a rank that moves to its standby and back" FILTER ${traffic} ${restless} WW_TEST_STANDBY=1)
add_conformance("rxm over tcp" ${processes} "WARPWEFT_PROVIDER=${rxm}")
add_conformance("rxd over udp" ${processes} WARPWEFT_PROVIDER=udp)
add_conformance("shm provider" ${processes} WARPWEFT_PROVIDER=shm)

set(uet WARPWEFT_PROVIDER=uet WARPWEFT_FABRIC_JOB_ID=70000 WARPWEFT_INTERFACE=uet0 ${profile})
set(device ${processes} WARPWEFT_CPU_MEMORY=guarded WW_TEST_SCALE=3)  # each kernel forks
add_conformance("UET base" ${uet}=uet-base ${processes})
add_conformance("UET base-cq" ${uet}=uet-base-cq SANITIZED)
add_conformance("UET full" ${uet}=uet-full WARPWEFT_PROGRESS=thread)
add_conformance("UET full-cq, two rails" ${uet}=uet-full-cq ${processes} WARPWEFT_INTERFACE=uet0,uet1)
add_conformance("UET hmem, two rails" ${uet}=uet-hmem ${device} WARPWEFT_INTERFACE=uet0,uet1)
add_conformance("UET hmem-cq" ${uet}=uet-hmem-cq ${device})

function(add_collectives name)
  warpweft_add_configuration(collectives "${name}" FILTER "[data],[order],[team]" LABELS no-sanitizer slow integration
    TIMEOUT 300 ENVIRONMENT WARPWEFT_DIRECT=0 WW_TEST_MAX_RANKS=3 ${ARGN})
endfunction()

# Both suites on a profile, with device memory. With a second NIC, also the conformance suite while rails come and go.
function(add_profile nic provider first)
  set(on ${profile}=${nic} WARPWEFT_PROVIDER=${provider})
  add_conformance("modelled ${nic}" INTEGRATION ${on} WARPWEFT_INTERFACE=${first} ${device})
  add_collectives("modelled ${nic}" ${on} WARPWEFT_INTERFACE=${first} ${device})
  if(ARGN)
    list(APPEND on WARPWEFT_INTERFACE=${first},${ARGN} WW_TEST_RESTLESS_RAILS=1)
    add_conformance("modelled ${nic}, rails that come and go" INTEGRATION FILTER ${traffic} ${on})
    add_conformance("modelled ${nic}, device memory, rails that come and go" INTEGRATION FILTER ${traffic} ${on} ${device})
    add_conformance("modelled ${nic}, device memory, a standby" INTEGRATION FILTER ${traffic} ${on} ${device}
      WW_TEST_STANDBY=1)
  endif()
endfunction()

add_profile(mlx5 verbs mlx5_0 mlx5_1)
add_profile(thor2 verbs bnxt_re0 bnxt_re1)
add_profile(efa efa efa_0 efa_1)
add_profile(cxi cxi cxi0 cxi1)

# A sample of those, for the quick tests.
add_conformance("modelled mlx5, small transfers" FILTER "every count up to*" ${profile}=mlx5 WARPWEFT_PROVIDER=verbs
  WARPWEFT_INTERFACE=mlx5_0 ${device})
add_conformance("modelled efa, order while rails come and go" FILTER "${order}" ${profile}=efa WARPWEFT_PROVIDER=efa
  WARPWEFT_INTERFACE=efa_0,efa_1 WW_TEST_RESTLESS_RAILS=1)

add_conformance("UET base, order while rails come and go" SANITIZED FILTER "${order}" ${uet}=uet-base
  WARPWEFT_INTERFACE=uet0,uet1 WW_TEST_RESTLESS_RAILS=1)

foreach(nic base-cq full)
  add_conformance("UET ${nic}, rails that come and go" INTEGRATION FILTER ${traffic} ${uet}=uet-${nic}
    WARPWEFT_INTERFACE=uet0,uet1 WW_TEST_RESTLESS_RAILS=1)
endforeach()
add_conformance("UET hmem-cq, a standby" INTEGRATION FILTER ${traffic} ${uet}=uet-hmem-cq ${device}
  WARPWEFT_INTERFACE=uet0,uet1 WW_TEST_RESTLESS_RAILS=1 WW_TEST_STANDBY=1)
add_collectives("UET hmem-cq" ${uet}=uet-hmem-cq ${device})
# So many channels could overrun EFA's completion queue, so its writes await delivery.
add_conformance("modelled efa, 64 channels, rails that come and go" INTEGRATION FILTER ${traffic} ${profile}=efa
  WARPWEFT_PROVIDER=efa WARPWEFT_INTERFACE=efa_0,efa_1 WARPWEFT_CHANNELS=64 WW_TEST_RESTLESS_RAILS=1)

# These pass only if the suite finds a wrong byte. A crash or a time-out is not enough. Catch2 wraps the message, which
# starts with the source's path, so any space in it may be a line break.
string(REPLACE " " "[ \n]+" wrong_byte "byte [0-9]+ of [0-9]+ is [0-9]+, not")
function(add_broken_conformance name)
  add_conformance("${name}" FILTER "[order]" ${ARGN})
  set_tests_properties("conformance: ${name}" PROPERTIES PASS_REGULAR_EXPRESSION "${wrong_byte}")
endfunction()

add_broken_conformance("UET base fails without ordering" ${uet}=uet-base WW_TEST_SKIP_ORDERING=1)
add_broken_conformance("UET full-cq fails without ordering" ${uet}=uet-full-cq WW_TEST_SKIP_ORDERING=1)
add_broken_conformance("UET hmem-cq fails without the flush" ${uet}=uet-hmem-cq ${device} WW_TEST_SKIP_FLUSH=1)
