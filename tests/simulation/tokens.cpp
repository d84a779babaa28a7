#include "tests/simulation/tokens.hpp"

#include "tests/simulation/random.hpp"

namespace baton::simulation {

using namespace protocol;

std::uint64_t hash_of_context(const Sample& sample, std::size_t response_tokens) {
  std::uint64_t hash = sample.id;
  for (const std::int32_t token : sample.prompt) {
    hash = mix(hash, token);
  }
  for (std::size_t index = 0; index < response_tokens; ++index) {
    hash = mix(hash, sample.response[index]);
  }
  return hash;
}

Prompt prompt_of(std::uint64_t row, std::optional<int> eval_set) {
  return {row, {static_cast<std::int32_t>(row) + 100 * (eval_set.value_or(-1) + 2)}};
}

std::int32_t next_token(Weights weights, const Sample& sample) {
  const std::uint64_t draw = mix(sample.seed, sample.prompt.size() + sample.response.size());
  if (sample.row % 3 != 0 && draw % 2 == 0) {
    return kStopToken;
  }
  const std::uint64_t bits = mix(mix(weights, draw), hash_of_context(sample, sample.response.size()));
  return kToolToken + 1 + static_cast<std::int32_t>(bits >> 34U);
}

std::string note_of(const Sample& sample) {
  return std::to_string(hash_of_context(sample, sample.response.size()) % 1'000'000'000);
}

Scores scores_of(const Shape& shape, const std::vector<Sample>& samples) {
  const bool is_held_out = samples.at(0).id >= kFirstEvalId;
  const std::uint64_t position = samples[0].id / shape.samples;
  const bool is_all_lost = position == 1 && shape.prompts > 1;
  Scores scores{.filtered = shape.filter > 0 && !is_held_out && mix(position, shape.timing) % 3 == 0};
  std::vector<RewardOutcome> outcomes;
  for (const Sample& sample : samples) {
    const std::uint64_t bits = hash_of_context(sample, sample.response.size());
    const bool is_lost = shape.unscorable != 0 && (is_all_lost || (!outcomes.empty() && bits % 3 == 0));
    outcomes.push_back(is_lost ? static_cast<RewardOutcome>(1 + bits % 4) : RewardOutcome::scored);
    scores.rewards.push_back(is_lost ? 0 : static_cast<double>(bits % 1000));
    if (is_lost) {
      scores.cause = "it raised";
    }
  }
  if (scores.cause) {
    scores.outcomes = std::move(outcomes);
  }
  return scores;
}

}  // namespace baton::simulation
