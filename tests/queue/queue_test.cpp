// What docs/message-queue.md promises, on any back end.
#include "copying.hpp"
#include "delivery.hpp"
#include "endings.hpp"
#include "exits.hpp"
#include "pushes.hpp"
#include "resources.hpp"
#include "stalls.hpp"
