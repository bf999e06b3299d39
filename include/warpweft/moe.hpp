// Dispatch and combine for a mixture of experts, and all of `warpweft.hpp`.
#pragma once

#include <warpweft/warpweft.hpp>

// Qt makes macros of these two words.
#pragma push_macro("signals")
#undef signals
#pragma push_macro("slots")
#undef slots

#include <warpweft/moe/owner.hpp>
#include <warpweft/moe/stream_calls.hpp>

#pragma pop_macro("signals")
#pragma pop_macro("slots")
