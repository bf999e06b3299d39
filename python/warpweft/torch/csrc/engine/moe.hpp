// Makes a mixture of experts' exchange, whose kernels are in a file of their own.
#pragma once

#include <memory>

#include <warpweft/host/team.hpp>

#include "engine.hpp"

namespace warpweft_torch {

/// (all of the team)
std::unique_ptr<moe> make_moe_of(const warpweft::team& members, const moe_shape& shape);

}  // namespace warpweft_torch
