#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::core {

/// One step's samples, from their prompts to their rewards. A group stays together on one engine, and on one
/// trainer rank.
class Rollout {
 public:
  Rollout() = default;
  /// `position` is the first prompt's place in the data's stream. It decides the samples' ids and seeds.
  Rollout(const std::vector<protocol::Prompt>& prompts, std::uint64_t position, int samples_per_prompt,
          std::uint64_t seed, int engines);

  /// Possibly empty.
  std::vector<protocol::Group> share(int index, int shares) const;
  std::vector<protocol::Sample> samples_on(int engine) const;

  /// Each of these returns why the answer cannot be trusted, or nothing once it is taken. All
  /// ranks of an engine must give the same tokens, and rank 0's answer is the one that is kept.
  std::optional<std::string> accept_samples(int engine, int rank, std::vector<protocol::Sample> samples,
                                            protocol::Version served);
  std::optional<std::string> accept_rewards(std::vector<double> rewards);

  /// The group that `accept_rewards` is for, or null when all are scored.
  const protocol::Group* unscored() const { return scored_ < groups_.size() ? &groups_[scored_] : nullptr; }

  const std::vector<protocol::Group>& groups() const { return groups_; }

 private:
  std::vector<protocol::Group> groups_;
  int engines_ = 1;
  /// For each engine, the rank that answered first.
  std::map<int, int> first_ranks_;
  std::size_t scored_ = 0;
};

}  // namespace baton::core
