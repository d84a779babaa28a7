#pragma once

#include "coordinator/core/setup.hpp"
#include "tests/invariants/facts.hpp"
#include "tests/simulation/script.hpp"

namespace baton::simulation {

/// More than a seed's mishaps can use up.
inline constexpr int kGenerousRestarts = 99;

core::Setup setup_of(const Script& script);
invariants::Facts facts_of(const Shape& shape);

/// The data's stream, in which each epoch has an order of its own.
std::uint64_t row_at(const Shape& shape, std::uint64_t position);

}  // namespace baton::simulation
