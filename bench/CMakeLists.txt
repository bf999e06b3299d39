if(WARPWEFT_SANITIZE)
  return()
endif()

warpweft_add_program(bench_harness TYPE STATIC HOST_ONLY
  SOURCES harness/bare.cpp harness/measure.cpp harness/report.cpp harness/request.cpp harness/workload.cpp)
target_include_directories(bench_harness PUBLIC "${CMAKE_CURRENT_SOURCE_DIR}")
set_target_properties(bench_harness PROPERTIES UNITY_BUILD ON)

warpweft_add_program(warpweft-bench SOURCES main.cpp LIBRARIES bench_harness)

warpweft_add_run("bench: every kind of work leaves the right data, on both routes" RANKS 3
  COMMAND warpweft-bench --work all --sizes 8,100000 --repeats 3 --rounds 2
  LABELS example ENVIRONMENT WARPWEFT_PROVIDER=tcp)
warpweft_add_run("bench: ranks are threads when there is no launcher" COMMAND warpweft-bench --time 1ms --rounds 1 --json
  LABELS example ENVIRONMENT WARPWEFT_PROVIDER=tcp)
warpweft_add_run("bench: puts into tensors leave the right data" RANKS 2
  COMMAND warpweft-bench --route network --work put_async --sizes 100000 --only to-tensor,tensors --repeats 3 --rounds 1
  LABELS example ENVIRONMENT WARPWEFT_PROVIDER=tcp WARPWEFT_CPU_MEMORY=guarded)

warpweft_add_folders(.)

# The libraries to compare with. `./dev bench` installs them and sets these.
set(WARPWEFT_BENCH_OPEN_MPI "" CACHE PATH "An installation of Open MPI with OpenSHMEM, to measure beside")
option(WARPWEFT_BENCH_GLOO "Measure beside Gloo" OFF)

function(add_peer name library)
  warpweft_add_program(peer-${name} HOST_ONLY SOURCES peers/${name}.cpp LIBRARIES bench_harness ${library})
  target_include_directories(peer-${name} SYSTEM PRIVATE ${ARGN})
endfunction()

if(WARPWEFT_BENCH_OPEN_MPI)
  set(search "-L${WARPWEFT_BENCH_OPEN_MPI}/lib;-Wl,-rpath,${WARPWEFT_BENCH_OPEN_MPI}/lib")
  add_peer(mpi "${search};mpi" "${WARPWEFT_BENCH_OPEN_MPI}/include")
  add_peer(mpi_queue "${search};mpi" "${WARPWEFT_BENCH_OPEN_MPI}/include")
  add_peer(shmem "${search};oshmem" "${WARPWEFT_BENCH_OPEN_MPI}/include")
endif()
if(WARPWEFT_BENCH_GLOO)
  add_peer(gloo gloo)
endif()
