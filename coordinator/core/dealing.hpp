#pragma once

#include "coordinator/core/step_samples.hpp"

namespace baton::core {

/// Each trainer rank's groups. A step lasts as long as its slowest rank, so `by_tokens` evens out their
/// tokens. Otherwise the groups go round by position.
std::vector<std::vector<protocol::Group>> deal(const StepSamples& batch, int ranks, bool by_tokens);

}  // namespace baton::core
