// Every scenario of the mixture of experts. They are one translation unit, so that the kernels are compiled once.
#include "data.hpp"
#include "failures.hpp"
#include "float8.hpp"
#include "network.hpp"
#include "order.hpp"
#include "peers.hpp"
#include "routes.hpp"
