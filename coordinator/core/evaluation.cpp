#include "coordinator/core/evaluation.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::core {
namespace {

using namespace protocol;

/// Each part ends with engines that wait for its longest answer, so it is about as large as a step.
constexpr std::uint64_t kFewestSamplesInAPart = 4096;
/// A part is saved in one message.
constexpr std::uint64_t kMostSamplesInAPart = 16384;

}  // namespace

Evaluation::Evaluation(const job::Job& job, std::vector<std::uint64_t> rows, Version version)
    : settings_(job.eval), rows_(std::move(rows)), version_(version) {
  const auto step = static_cast<std::uint64_t>(job.rollout.prompts) * job.rollout.samples_per_prompt;
  rows_in_a_part_ =
      std::clamp(step, kFewestSamplesInAPart, kMostSamplesInAPart) / settings_.samples_per_prompt;
}

bool Evaluation::is_due(const job::Job& job, Version version) {
  const int step = format_as(version);
  return !job.eval.sets.empty() && (step % job.eval.every == 0 || step == job.schedule.steps);
}

TakePrompts Evaluation::part() const {
  return {row_, static_cast<int>(std::min(rows_in_a_part_, rows_[set_] - row_)), set_};
}

std::string Evaluation::file_of_part() const {
  return fmt::format("eval-{}-{}-{}.jsonl", version_, settings_.sets[set_], row_);
}

std::vector<Record> Evaluation::take_part(std::span<const ScoredGroup> groups) {
  for (const ScoredGroup& group : groups) {
    add(group);
  }
  row_ += groups.size();
  if (row_ < rows_[set_]) {
    return {};
  }
  std::vector<Record> records = results();
  ++set_;
  row_ = 0;
  sums_ = {};
  return records;
}

void Evaluation::add(const ScoredGroup& group) {
  int passed = 0;
  for (std::size_t index = 0; index < group.samples.size(); ++index) {
    sums_.tokens += static_cast<double>(group.samples[index].response.size());
    if (group.scores.outcome_of(index) == RewardOutcome::scored) {
      sums_.reward += group.scores.rewards[index];
      ++sums_.scored;
      passed += group.scores.rewards[index] >= settings_.pass_reward ? 1 : 0;
    }
  }
  sums_.cause = sums_.cause ? sums_.cause : group.scores.cause;
  const int samples = settings_.samples_per_prompt;
  for (int k = 1; k < 2 * samples; k *= 2) {
    sums_.passes[std::min(k, samples)] += pass_at(std::min(k, samples), samples, passed);
  }
}

std::vector<Record> Evaluation::results() const {
  const auto rows = static_cast<double>(rows_[set_]);
  const double samples = rows * settings_.samples_per_prompt;
  Metrics metrics{
      {"reward/mean", sums_.scored > 0 ? std::optional(sums_.reward / sums_.scored) : std::nullopt},
      {"reward/unscored", samples - sums_.scored},
      {"response/mean_tokens", sums_.tokens / samples}};
  for (const auto& [k, sum] : sums_.passes) {
    metrics[fmt::format("pass@{}", k)] = sum / rows;
  }
  std::vector<Record> records{EvalRecord{version_, settings_.sets[set_], std::move(metrics)}};
  if (sums_.scored < samples) {
    records.emplace_back(
        Alarm{format_as(version_), "unscored",
              fmt::format("{:.0f} of the {:.0f} samples of the set '{}' have no reward, and count as "
                          "failures in pass@k. The first: {}",
                          samples - sums_.scored, samples, settings_.sets[set_], sums_.cause.value_or(""))});
  }
  return records;
}

double pass_at(int k, int samples, int passed) {
  double all_fail = 1;
  for (int drawn = 0; drawn < k; ++drawn) {
    all_fail *= static_cast<double>(std::max(0, samples - passed - drawn)) / (samples - drawn);
  }
  return 1 - all_fail;
}

}  // namespace baton::core
