# The model is the same for every back end and sanitizer, so one tree checks it.
if(NOT WARPWEFT_BACKEND STREQUAL "cpu")
  return()
endif()

function(model_case name)
  warpweft_add_run("model: ${name}" COMMAND "${CMAKE_CURRENT_SOURCE_DIR}/check.sh" ${ARGN} LABELS no-sanitizer)
endfunction()

model_case("waves wider than the ring neither deadlock nor lose nor duplicate" sound)
model_case("nor do they where only some lanes have room" sound -DRING=4)
model_case("nor does one wave over many laps" sound -DWAVES=1 -DROUNDS=5)

model_case("spinning for ring space before any lane writes deadlocks" deadlock -DNAIVE_RING_SPIN)
model_case("spinning for staging slots before any lane uses one deadlocks" deadlock -DNAIVE_STAGING_SPIN)
model_case("taking ring space before a staging slot deadlocks" deadlock -DNAIVE_RING_FIRST)
model_case("one tag for a whole descriptor lets a torn one through" corruption -DNAIVE_ONE_TAG)
model_case("reusing a staging slot without asking the proxy corrupts a put" corruption -DNAIVE_REUSE)
