// The budgets for fences, reads of host memory and barriers. `meter.hpp` shows how to add one.
#include "costs/collectives_test.hpp"
#include "costs/meter_test.hpp"
#include "costs/moe_test.hpp"
#include "costs/point_to_point.hpp"
