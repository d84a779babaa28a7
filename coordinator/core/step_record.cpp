#include "coordinator/core/step_record.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace baton::core {
namespace {

using namespace protocol;

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

const char* clock_of(Stage stage) {
  switch (stage) {
    case Stage::take_prompts:
    case Stage::generate:
    case Stage::shed:
    case Stage::reopen:
      return "time/rollout_s";
    case Stage::score:
      return "time/reward_s";
    case Stage::evaluate:
      return "time/eval_s";
    case Stage::recall:
    case Stage::await_saved_samples:
    case Stage::await_trainers:
    case Stage::sleep_engines:
    case Stage::wake_trainers:
      return "time/handover_s";
    case Stage::train:
      return "time/train_s";
    default:
      return "time/update_s";
  }
}

constexpr std::array kUnscored{RewardOutcome::none, RewardOutcome::not_finite, RewardOutcome::error,
                               RewardOutcome::timeout};

std::string metric_for(RewardOutcome outcome) { return fmt::format("reward/{}", name_of(outcome)); }

std::string describe_unscored(const Metrics& metrics) {
  std::vector<std::string> counts;
  for (const RewardOutcome outcome : kUnscored) {
    if (const double count = *metrics.at(metric_for(outcome)); count > 0) {
      counts.push_back(fmt::format("{:.0f} {}", count, name_of(outcome)));
    }
  }
  return fmt::to_string(fmt::join(counts, ", "));
}

void add_rewards(Metrics& metrics, const StepSamples& batch) {
  std::map<std::string, std::vector<double>> values;
  for (const RewardOutcome outcome : kUnscored) {
    metrics[metric_for(outcome)] = 0;
  }
  for (const auto& [samples, scores] : batch.groups) {
    std::vector<double> rewards;
    for (std::size_t index = 0; index < samples.size(); ++index) {
      if (scores.outcome_of(index) == RewardOutcome::scored) {
        rewards.push_back(scores.rewards[index]);
        values["reward/mean"].push_back(rewards.back());
      } else {
        ++*metrics[metric_for(scores.outcome_of(index))];
      }
    }
    if (!rewards.empty()) {
      values["reward/flat_groups"].push_back(std::ranges::min(rewards) == std::ranges::max(rewards) ? 1 : 0);
    }
    for (const auto& [name, value] : scores.metrics.value_or(Metrics())) {
      if (value) {
        values["reward/of/" + name].push_back(*value);
      }
    }
  }
  for (const auto& [name, each] : values) {
    metrics[name] = mean(each);
  }
}

/// Lengths are of all samples, and what is about tokens is of those that are trained.
void add_responses(StepRecord& record, const StepSamples& batch) {
  std::vector<double> lengths;
  std::vector<double> cut;
  std::vector<double> resumed;
  double tokens = 0;
  double lag = 0;
  for (const auto& [samples, scores] : batch.groups) {
    for (std::size_t index = 0; index < samples.size(); ++index) {
      const Sample& sample = samples[index];
      lengths.push_back(static_cast<double>(sample.response.size()));
      cut.push_back(sample.finish == Finish::length ? 1 : 0);
      if (scores.outcome_of(index) != RewardOutcome::scored) {
        continue;
      }
      std::int32_t oldest = record.step;
      std::int32_t newest = 0;
      for (const std::int32_t version : sample.versions) {
        if (version != kNotSampled) {
          oldest = std::min(oldest, version);
          newest = std::max(newest, version);
          lag += record.step - 1 - version;
          ++tokens;
        }
      }
      resumed.push_back(oldest < newest ? 1 : 0);
      record.oldest_version = std::min(record.oldest_version, oldest);
      record.newest_version = std::max(record.newest_version, newest);
    }
  }
  record.metrics.insert({{"response/mean_tokens", mean(lengths)},
                         {"response/truncated", mean(cut)},
                         {"response/tokens", tokens},
                         {"rollout/resumed", mean(resumed)},
                         {"rollout/staleness_mean", lag / tokens},
                         {"rollout/staleness_max", record.step - 1 - record.oldest_version}});
}

void add_times(Metrics& metrics, const StageTimes& times) {
  // Rewards that come while others still generate hold nothing up.
  metrics["time/reward_s"] = 0;
  for (const auto& [stage, duration] : times) {
    for (const char* clock : {clock_of(stage), "time/step_s"}) {
      metrics[clock] = metrics[clock].value_or(0) + to_seconds(duration);
    }
  }
}

}  // namespace

StepRecord record_step(int step, const StepSamples& batch, const StageTimes& times,
                       std::span<const Metrics> reported) {
  StepRecord record{.step = step, .oldest_version = step, .positions = batch.positions};
  for (const ScoredGroup& group : batch.groups) {
    record.rows.push_back(group.samples.front().row);
  }
  add_rewards(record.metrics, batch);
  add_responses(record, batch);
  add_times(record.metrics, times);
  if (batch.filtered) {
    record.metrics["rollout/filtered"] = *batch.filtered;
  }
  std::map<std::string, std::vector<double>> by_name;
  for (const Metrics& rank : reported) {
    for (const auto& [name, value] : rank) {
      by_name[name].push_back(value.value_or(NAN));
    }
  }
  record.metrics[kLogprobDiff] = std::nullopt;
  for (const auto& [name, values] : by_name) {
    record.metrics[name] = mean(values);
  }
  return record;
}

std::vector<Alarm> alarms_of(const StepRecord& record, const StepSamples& batch, bool unchanged,
                             double logprob_alarm, bool quantizes) {
  std::vector<Alarm> alarms;
  if (const auto cause = batch.cause_of_no_reward()) {
    alarms.push_back({record.step, "unscored",
                      fmt::format("samples without a reward are left out: {}. The first: {}",
                                  describe_unscored(record.metrics), *cause)});
  }
  if (const auto spared =
          std::ranges::count_if(batch.groups, [](const ScoredGroup& group) { return group.scores.filtered; });
      spared > 0) {
    alarms.push_back({record.step, "too_few_groups",
                      fmt::format("rollout.max_filtered was reached, so rollout.filter would have dropped {} "
                                  "of the step's {} groups.",
                                  spared, batch.groups.size())});
  }
  if (unchanged && record.metrics.at("reward/flat_groups") < 1) {
    alarms.push_back(
        {record.step, "unchanged_weights",
         "rewards differed, yet the engines' weights are bit for bit those of the last version. Does "
         "the trainer step its optimizer, and publish what it trained?"});
  }
  if (const auto difference = record.metrics.at(kLogprobDiff);
      difference && !(*difference <= logprob_alarm)) {
    alarms.push_back(
        {record.step, "logprob_diff",
         fmt::format("the trainer's log-probabilities differ from the engine's by {:.3g} on average, above "
                     "trainer.logprob_alarm ({}). {}",
                     *difference, logprob_alarm,
                     quantizes ? "The engine's quantization may be the cause; if so, raise that."
                               : "Does the trainer divide its logits by the temperature?")});
  }
  return alarms;
}

std::optional<std::string> reserved_metric(const Metrics& reported) {
  for (const auto& [name, value] : reported) {
    if (name == "step" || name.starts_with("time/") || name.starts_with("reward/") ||
        name.starts_with("response/")) {
      return name;
    }
  }
  return std::nullopt;
}

}  // namespace baton::core
