#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::core {

/// One step's samples, from their prompts to their rewards. A group stays together on one engine, and on one
/// trainer rank. A lost engine's share goes whole to another, where the same batch gives the same tokens.
class Rollout {
 public:
  /// `position` is the first prompt's place in the data's stream. It decides the samples' ids and seeds.
  Rollout(const std::vector<protocol::Prompt>& prompts, std::uint64_t position, int samples_per_prompt,
          std::uint64_t seed, int shares);

  /// Possibly empty.
  std::vector<protocol::Group> share(int index, int shares) const;

  /// The samples of a share that nobody has, if there is one and the engine is free.
  std::optional<std::vector<protocol::Sample>> assign(int engine);
  /// Once all its ranks have answered. Returns the share's rows.
  std::vector<std::uint64_t> finish(int engine);
  /// Drops all that the engine has answered for a share that it has not finished.
  void take_back(int engine);
  bool is_generated() const { return unassigned_.empty() && errands_.empty(); }

  /// Each of these returns why the answer cannot be trusted, or nothing once it is taken. All
  /// ranks of an engine must give the same tokens, and rank 0's answer is the one that is kept.
  std::optional<std::string> accept_samples(int engine, int rank, std::vector<protocol::Sample> samples,
                                            protocol::Version served);
  std::optional<std::string> accept_rewards(std::vector<double> rewards);

  /// The group that `accept_rewards` is for, or null when all are scored.
  const protocol::Group* unscored() const { return scored_ < groups_.size() ? &groups_[scored_] : nullptr; }

  const std::vector<protocol::Group>& groups() const { return groups_; }

 private:
  struct Errand {
    int share;
    std::vector<protocol::Sample> samples;
    /// The rank that answered first. From then on `samples` are answers.
    std::optional<int> first_rank;
  };

  std::vector<protocol::Group> groups_;
  int shares_;
  std::set<int> unassigned_;
  /// By engine.
  std::map<int, Errand> errands_;
  std::size_t scored_ = 0;
};

}  // namespace baton::core
