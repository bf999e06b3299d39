// The machinery behind a world, which the other files leave out.
#include <warpweft/implementation.hpp>
