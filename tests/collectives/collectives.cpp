// Every scenario of the collectives. They are one translation unit, so that the kernels are compiled once.
#include "barriers.hpp"
#include "data.hpp"
#include "failures.hpp"
#include "launched.hpp"
#include "notes.hpp"
#include "teams.hpp"
#include "uneven.hpp"
#include "windows.hpp"
