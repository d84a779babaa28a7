#include "coordinator/core/step_record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <limits>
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
      return "time/rollout_s";
    case Stage::score:
      return "time/reward_s";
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

Metrics own_metrics(std::span<const Group> groups, const StageTimes& times) {
  std::vector<double> rewards;
  std::vector<double> flat_groups;
  std::vector<double> lengths;
  std::vector<double> cut;
  for (const Group& group : groups) {
    rewards.insert(rewards.end(), group.rewards.begin(), group.rewards.end());
    flat_groups.push_back(std::ranges::min(group.rewards) == std::ranges::max(group.rewards) ? 1 : 0);
    for (const Sample& sample : group.samples) {
      lengths.push_back(static_cast<double>(sample.response.size()));
      cut.push_back(sample.finish == Finish::length ? 1 : 0);
    }
  }
  Metrics metrics{{"reward/mean", mean(rewards)},
                  {"reward/flat_groups", mean(flat_groups)},
                  {"response/mean_tokens", mean(lengths)},
                  {"response/truncated", mean(cut)}};
  for (const auto& [stage, duration] : times) {
    for (const char* clock : {clock_of(stage), "time/step_s"}) {
      metrics[clock] = metrics[clock].value_or(0) + to_seconds(duration);
    }
  }
  return metrics;
}

}  // namespace

StepRecord record_step(int step, std::span<const Group> groups, const StageTimes& times,
                       std::span<const Metrics> reported) {
  StepRecord record{step, {}, std::numeric_limits<std::int32_t>::max(), 0, own_metrics(groups, times)};
  for (const Group& group : groups) {
    record.rows.push_back(group.samples.front().row);
    for (const Sample& sample : group.samples) {
      record.oldest_version = std::min(record.oldest_version, std::ranges::min(sample.versions));
      record.newest_version = std::max(record.newest_version, std::ranges::max(sample.versions));
    }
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

std::vector<Alarm> alarms_of(const StepRecord& record, bool unchanged, double logprob_alarm, bool quantizes) {
  std::vector<Alarm> alarms;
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
