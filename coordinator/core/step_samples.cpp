#include "coordinator/core/step_samples.hpp"

#include <algorithm>

namespace baton::core {
namespace {

using namespace protocol;

std::size_t count_scored(const ScoredGroup& group) {
  const auto& outcomes = group.scores.outcomes;
  return outcomes ? std::ranges::count(*outcomes, RewardOutcome::scored) : group.samples.size();
}

}  // namespace

std::vector<Group> StepSamples::share(int rank, int ranks) const {
  std::vector<Group> mine;
  int place = 0;
  for (const ScoredGroup& group : groups) {
    if (count_scored(group) == 0 || place++ % ranks != rank) {
      continue;
    }
    Group& kept = mine.emplace_back();
    for (std::size_t index = 0; index < group.samples.size(); ++index) {
      if (group.scores.outcome_of(index) == RewardOutcome::scored) {
        kept.samples.push_back(group.samples[index]);
        kept.rewards.push_back(group.scores.rewards[index]);
      }
    }
  }
  return mine;
}

bool StepSamples::has_a_reward() const {
  return std::ranges::any_of(groups, [](const ScoredGroup& group) { return count_scored(group) > 0; });
}

bool StepSamples::fits_in_a_message() const {
  constexpr std::size_t kMostSamples = std::size_t{1} << 17U;
  constexpr std::size_t kMostTokens = std::size_t{1} << 30U;
  std::size_t samples = 0;
  std::size_t tokens = 0;
  for (const ScoredGroup& group : groups) {
    for (const Sample& sample : group.samples) {
      ++samples;
      tokens += sample.prompt.size() + sample.response.size();
    }
  }
  return samples <= kMostSamples && tokens <= kMostTokens;
}

std::optional<std::string> StepSamples::cause_of_no_reward() const {
  for (const ScoredGroup& group : groups) {
    if (count_scored(group) < group.samples.size()) {
      return group.scores.cause.value_or("no cause was given");
    }
  }
  return std::nullopt;
}

}  // namespace baton::core
