#pragma once

#include "tests/simulation/outcome.hpp"

namespace baton::simulation {

/// Runs a job, and runs it again until it is done or a promise is broken.
Outcome simulate(std::uint64_t seed, Detail detail = Detail::none);
Outcome simulate(const Script& script, Detail detail = Detail::none);

/// A script that breaks the same promise, with no mishap, fault or setting that it can do without.
Outcome shrink(Outcome failing);

}  // namespace baton::simulation
