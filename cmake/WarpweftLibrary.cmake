# The library's targets: warpweft::cpu, and warpweft::cuda and warpweft::hip where their runtimes are installed.
find_package(Threads REQUIRED)
find_package(Libfabric 1.17 REQUIRED)

function(warpweft_add_back_end name macro)
  add_library(warpweft_${name} INTERFACE)
  add_library(warpweft::${name} ALIAS warpweft_${name})
  target_include_directories(warpweft_${name} INTERFACE "$<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>")
  target_compile_features(warpweft_${name} INTERFACE cxx_std_20)
  target_compile_definitions(warpweft_${name} INTERFACE ${macro})
  target_link_libraries(warpweft_${name} INTERFACE Libfabric::fabric Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
endfunction()

warpweft_add_back_end(cpu WARPWEFT_CPU)

find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  warpweft_add_back_end(cuda WARPWEFT_CUDA CUDA::cudart_static)
endif()

# The runtime is looked up directly, because some distributions' HIP packages have no working CMake configuration.
find_path(WARPWEFT_HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES include)
find_library(WARPWEFT_HIP_LIBRARY amdhip64 HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES lib)
mark_as_advanced(WARPWEFT_HIP_INCLUDE_DIR WARPWEFT_HIP_LIBRARY)
if(WARPWEFT_HIP_INCLUDE_DIR AND WARPWEFT_HIP_LIBRARY)
  warpweft_add_back_end(hip WARPWEFT_HIP "${WARPWEFT_HIP_LIBRARY}")
  target_include_directories(warpweft_hip SYSTEM INTERFACE "${WARPWEFT_HIP_INCLUDE_DIR}")
  target_compile_definitions(warpweft_hip INTERFACE __HIP_PLATFORM_AMD__)
endif()
