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
                 std::uint64_t seed, int shares)
    : shares_(shares) {
  for (int share = 0; share < shares; ++share) {
    unassigned_.insert(share);
  }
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

std::optional<std::vector<Sample>> Rollout::assign(int engine) {
  if (unassigned_.empty() || errands_.contains(engine)) {
    return std::nullopt;
  }
  Errand& errand = errands_[engine];
  errand.share = unassigned_.extract(unassigned_.begin()).value();
  for (Group& group : share(errand.share, shares_)) {
    std::ranges::move(group.samples, std::back_inserter(errand.samples));
  }
  return errand.samples;
}

std::optional<std::string> Rollout::accept_samples(int engine, int rank, std::vector<Sample> samples,
                                                   Version served) {
  Errand& errand = errands_.at(engine);
  auto answer = samples.begin();
  for (const Sample& asked : errand.samples) {
    if (const auto complaint = answer == samples.end() ? "did not come back" : flaw(asked, *answer, served)) {
      return fmt::format("sample {} (row {}) {}", asked.id, asked.row, *complaint);
    }
    if (errand.first_rank && answer->response != asked.response) {
      return fmt::format("ranks {} and {} of engine {} gave different tokens for sample {} (row {})",
                         *errand.first_rank, rank, engine, asked.id, asked.row);
    }
    ++answer;
  }
  if (answer != samples.end()) {
    return fmt::format("sample {} came back without being asked for", answer->id);
  }
  if (!errand.first_rank || rank == 0) {
    errand.samples = std::move(samples);
  }
  errand.first_rank = errand.first_rank.value_or(rank);
  return std::nullopt;
}

std::vector<std::uint64_t> Rollout::finish(int engine) {
  Errand errand = std::move(errands_.extract(engine).mapped());
  std::vector<std::uint64_t> rows;
  auto answer = errand.samples.begin();
  for (std::size_t index = errand.share; index < groups_.size(); index += shares_) {
    rows.push_back(answer->row);
    for (Sample& sample : groups_[index].samples) {
      sample = std::move(*answer++);
    }
  }
  return rows;
}

void Rollout::take_back(int engine) {
  if (const auto errand = errands_.extract(engine)) {
    unassigned_.insert(errand.mapped().share);
  }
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
