#include "coordinator/core/rollout.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <random>

namespace baton::core {
namespace {

using namespace protocol;

/// The standard fixes seed_seq's output, so a sample's seed is the same on every machine.
std::uint64_t seed_of(std::uint64_t job_seed, std::uint64_t sample_id) {
  std::seed_seq mixer{job_seed, job_seed >> 32U, sample_id, sample_id >> 32U};
  std::array<std::uint32_t, 2> halves{};
  mixer.generate(halves.begin(), halves.end());
  return std::uint64_t{halves[0]} << 32U | halves[1];
}

std::optional<std::string> flaw(const Sample& asked, const Sample& answer, Version served) {
  if (answer.id != asked.id || answer.row != asked.row || answer.prompt != asked.prompt) {
    return "came back as another sample";
  }
  if (answer.finish != Finish::stop && answer.finish != Finish::length) {
    return fmt::format("came back {}", name_of(answer.finish));
  }
  const std::size_t tokens = answer.response.size();
  if (tokens == 0 || answer.logprobs.size() != tokens || answer.versions.size() != tokens) {
    return fmt::format("has {} tokens, {} log-probabilities and {} versions", tokens, answer.logprobs.size(),
                       answer.versions.size());
  }
  const auto stale =
      std::ranges::find_if(answer.versions, [&](int version) { return Version{version} != served; });
  if (stale != answer.versions.end()) {
    return fmt::format("has a token of version {}, and the gate opened for version {}", *stale, served);
  }
  return std::nullopt;
}

}  // namespace

Rollout::Rollout(const std::vector<Prompt>& prompts, std::uint64_t position, int samples_per_prompt,
                 std::uint64_t seed, int engines)
    : engines_(engines) {
  std::uint64_t id = position * samples_per_prompt;
  for (const Prompt& prompt : prompts) {
    Group& group = groups_.emplace_back();
    for (int index = 0; index < samples_per_prompt; ++index, ++id) {
      group.samples.push_back(
          {id, prompt.row, seed_of(seed, id), prompt.tokens, {}, {}, {}, Finish::unfinished});
    }
  }
}

std::vector<Group> Rollout::share(int index, int shares) const {
  std::vector<Group> groups;
  for (std::size_t group = index; group < groups_.size(); group += shares) {
    groups.push_back(groups_[group]);
  }
  return groups;
}

std::vector<Sample> Rollout::samples_on(int engine) const {
  std::vector<Sample> samples;
  for (Group& group : share(engine, engines_)) {
    std::ranges::move(group.samples, std::back_inserter(samples));
  }
  return samples;
}

std::optional<std::string> Rollout::accept_samples(int engine, int rank, std::vector<Sample> samples,
                                                   Version served) {
  const int first = first_ranks_.try_emplace(engine, rank).first->second;
  auto answer = samples.begin();
  for (std::size_t index = engine; index < groups_.size(); index += engines_) {
    for (Sample& asked : groups_[index].samples) {
      if (const auto complaint =
              answer == samples.end() ? "did not come back" : flaw(asked, *answer, served)) {
        return fmt::format("sample {} (row {}) {}", asked.id, asked.row, *complaint);
      }
      if (rank != first && answer->response != asked.response) {
        return fmt::format("ranks {} and {} of engine {} gave different tokens for sample {} (row {})", first,
                           rank, engine, asked.id, asked.row);
      }
      if (rank == first || rank == 0) {
        asked = std::move(*answer);
      }
      ++answer;
    }
  }
  if (answer != samples.end()) {
    return fmt::format("sample {} came back without being asked for", answer->id);
  }
  return std::nullopt;
}

std::optional<std::string> Rollout::accept_rewards(std::vector<double> rewards) {
  Group& group = groups_.at(scored_);
  if (rewards.size() != group.samples.size()) {
    return fmt::format("{} rewards came for {} samples", rewards.size(), group.samples.size());
  }
  group.rewards = std::move(rewards);
  ++scored_;
  return std::nullopt;
}

}  // namespace baton::core
