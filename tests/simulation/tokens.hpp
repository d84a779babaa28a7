#pragma once

#include "protocol/messages.hpp"
#include "tests/simulation/disk.hpp"
#include "tests/simulation/script.hpp"

// The simulated model and reward, as functions of their inputs alone.
namespace baton::simulation {

inline constexpr std::int32_t kStopToken = 0;
/// No engine samples it.
inline constexpr std::int32_t kToolToken = 1;
inline constexpr std::uint64_t kFirstEvalId = std::uint64_t{1} << 52U;
inline constexpr int kEvalRows = 3;
inline constexpr int kEvalSamples = 2;
inline constexpr double kPassReward = 500;

/// Of the prompt and the first tokens of the response, wherever the one ends and the other begins.
std::uint64_t hash_of_context(const protocol::Sample& sample, std::size_t response_tokens);

protocol::Prompt prompt_of(std::uint64_t row, std::optional<int> eval_set);

/// The answers to every third row never stop by themselves.
std::int32_t next_token(Weights weights, const protocol::Sample& sample);

/// What a rollout function leaves for the reward, once it has returned with this response.
std::string note_of(const protocol::Sample& sample);

/// For a whole group. No step is left with nothing scorable.
protocol::Scores scores_of(const Shape& shape, const std::vector<protocol::Sample>& samples);

}  // namespace baton::simulation
