// The same transfers with libfabric alone: one operation for each put or get, and no checks.
#pragma once

#include <rdma/fabric.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>

#include "harness/measure.hpp"

namespace bench {

/// (all) Equal pieces from every rank, in rank order.
using gather_from_all = std::function<void(std::span<const std::byte> mine, std::span<std::byte> everyone)>;

/// (all) A contender on the provider, NIC and address of `like`. Null if this work or provider has no plain equivalent.
std::unique_ptr<contender> bare_libfabric(const workload& load, const fi_info& like, const gather_from_all& gather);

}  // namespace bench
