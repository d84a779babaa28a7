#pragma once

#include <optional>
#include <string>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::core {

/// The groups that fill a step.
struct StepSamples {
  /// Of each group in the data's stream.
  std::vector<std::uint64_t> positions;
  std::vector<protocol::ScoredGroup> groups;
  /// How many groups rollout.filter dropped, if there is one.
  std::optional<int> filtered;

  /// A trainer rank's groups, possibly none. Samples without a reward are left out.
  std::vector<protocol::Group> share(int rank, int ranks) const;
  bool has_a_reward() const;
  bool fits_in_a_message() const;
  /// For the first sample that has none.
  std::optional<std::string> cause_of_no_reward() const;
};

}  // namespace baton::core
