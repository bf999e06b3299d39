// `message_queue`, and all of `warpweft.hpp`. The queue launches no kernel, so any C++ compiler can build its users.
#pragma once

// This comes first, since it keeps other headers' macros from the library.
#include <warpweft/warpweft.hpp>

#include <warpweft/queue/message_queue.hpp>
