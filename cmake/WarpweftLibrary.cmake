# The library's targets: warpweft::cpu, and warpweft::cuda and warpweft::hip where their runtimes are installed.
# The installed package reads this file too, so the back ends depend on the user's machine and not on the packager's.

function(warpweft_add_back_end name include_dir kind)
  string(TOUPPER ${name} capitals)
  add_library(warpweft_${name} INTERFACE ${kind})
  add_library(warpweft::${name} ALIAS warpweft_${name})
  target_include_directories(warpweft_${name} INTERFACE "${include_dir}")
  target_compile_features(warpweft_${name} INTERFACE cxx_std_20)
  target_compile_definitions(warpweft_${name} INTERFACE WARPWEFT_${capitals})
  target_link_libraries(warpweft_${name} INTERFACE Libfabric::fabric Threads::Threads ${CMAKE_DL_LIBS} ${ARGN})
endfunction()

# warpweft_add_targets(include_dir [IMPORTED])
function(warpweft_add_targets include_dir)
  warpweft_add_back_end(cpu "${include_dir}" "${ARGN}")

  find_package(CUDAToolkit 12 QUIET)
  if(CUDAToolkit_FOUND)
    warpweft_add_back_end(cuda "${include_dir}" "${ARGN}" CUDA::cudart_static)
  endif()

  # The runtime is looked up directly, because some distributions' HIP packages have no working CMake configuration.
  find_path(WARPWEFT_HIP_INCLUDE_DIR hip/hip_runtime_api.h HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES include)
  find_library(WARPWEFT_HIP_LIBRARY amdhip64 HINTS ENV ROCM_PATH PATHS /opt/rocm PATH_SUFFIXES lib)
  mark_as_advanced(WARPWEFT_HIP_INCLUDE_DIR WARPWEFT_HIP_LIBRARY)
  if(WARPWEFT_HIP_INCLUDE_DIR AND WARPWEFT_HIP_LIBRARY)
    warpweft_add_back_end(hip "${include_dir}" "${ARGN}" "${WARPWEFT_HIP_LIBRARY}")
    target_include_directories(warpweft_hip SYSTEM INTERFACE "${WARPWEFT_HIP_INCLUDE_DIR}")
    target_compile_definitions(warpweft_hip INTERFACE __HIP_PLATFORM_AMD__)
  endif()
endfunction()
