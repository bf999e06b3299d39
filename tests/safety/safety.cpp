// Easy mistakes get the right answer or an error that names them.
#include "arithmetic.hpp"
#include "bindings.hpp"
#include "lanes.hpp"
#include "pairing.hpp"
#include "streams.hpp"
#include "windows.hpp"
