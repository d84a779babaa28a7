#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/step_samples.hpp"
#include "coordinator/core/turn.hpp"
#include "protocol/messages.hpp"
#include "protocol/time.hpp"

namespace baton::core {

/// A step whose version has passed every gate.
struct StepRecord {
  int step;
  std::vector<std::uint64_t> rows;
  std::int32_t oldest_version;
  std::int32_t newest_version;
  protocol::Metrics metrics;
  /// Of each of `rows` in the data's stream.
  std::vector<std::uint64_t> positions;
  /// How many seconds before the step committed its training began, and ended.
  std::optional<std::pair<double, double>> trained_ago_s;
};

struct Alarm {
  int step;
  std::string kind;
  std::string message;
};

using StageTimes = std::map<Stage, protocol::Duration>;

inline constexpr const char* kLogprobDiff = "logprob/mean_abs_diff";

/// Each of the trainer's metrics is averaged over the ranks that report it.
StepRecord record_step(int step, const StepSamples& batch, const StageTimes& times,
                       std::span<const protocol::Metrics> reported);

/// `unchanged` says that the engines' weights are those of the version before.
std::vector<Alarm> alarms_of(const StepRecord& record, const StepSamples& batch, bool unchanged,
                             double logprob_alarm, bool quantizes);

/// A name among these that Baton computes itself, if there is one.
std::optional<std::string> reserved_metric(const protocol::Metrics& reported);

}  // namespace baton::core
