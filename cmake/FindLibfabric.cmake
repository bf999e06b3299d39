# Defines Libfabric::fabric and Libfabric_VERSION. Libfabric_ROOT names an installation outside the usual places.
find_path(Libfabric_INCLUDE_DIR rdma/fabric.h)
find_library(Libfabric_LIBRARY fabric)
mark_as_advanced(Libfabric_INCLUDE_DIR Libfabric_LIBRARY)

if(Libfabric_INCLUDE_DIR)
  file(STRINGS "${Libfabric_INCLUDE_DIR}/rdma/fabric.h" Libfabric_VERSION REGEX "^#define FI_M(AJ|IN)OR_VERSION ")
  string(REGEX MATCHALL "[0-9]+" Libfabric_VERSION "${Libfabric_VERSION}")
  list(JOIN Libfabric_VERSION "." Libfabric_VERSION)
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(Libfabric
  REQUIRED_VARS Libfabric_LIBRARY Libfabric_INCLUDE_DIR
  VERSION_VAR Libfabric_VERSION
  REASON_FAILURE_MESSAGE "Install libfabric-dev (Debian, Ubuntu) or libfabric-devel, or set Libfabric_ROOT.")

if(Libfabric_FOUND AND NOT TARGET Libfabric::fabric)
  add_library(Libfabric::fabric UNKNOWN IMPORTED)
  set_target_properties(Libfabric::fabric PROPERTIES
    IMPORTED_LOCATION "${Libfabric_LIBRARY}"
    INTERFACE_INCLUDE_DIRECTORIES "${Libfabric_INCLUDE_DIR}")
endif()
