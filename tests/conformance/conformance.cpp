// The conformance suite: what docs/api.md promises of owners and point-to-point operations, on any back end.
// The topics are headers so that the library is compiled once for all of them.
#include "atomics.hpp"
#include "bad_input.hpp"
#include "data.hpp"
#include "fabric/round_trips.hpp"
#include "failure.hpp"
#include "lanes.hpp"
#include "lifetime.hpp"
#include "memory.hpp"
#include "order.hpp"
#include "owners.hpp"
#include "property.hpp"
#include "signals.hpp"
