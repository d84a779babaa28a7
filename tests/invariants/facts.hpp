#pragma once

#include <fmt/core.h>

#include <boost/describe/enum.hpp>
#include <cstdint>
#include <optional>
#include <string>

namespace baton::invariants {

BOOST_DEFINE_ENUM_CLASS(Promise, gate, lease, each_prompt_once, staleness, step_order, no_starvation)

struct Violation {
  Promise promise;
  std::string detail;

  /// Such as "gate: engine 0 gave samples while the gate of worker 1 was shut".
  std::string describe() const;
};

template <class... Args>
Violation broken(Promise promise, fmt::format_string<Args...> format, Args&&... args) {
  return {promise, fmt::format(format, std::forward<Args>(args)...)};
}

/// Nothing, if every promise has held.
using Verdict = std::optional<Violation>;

/// What the records do not say about their job.
struct Facts {
  int steps;
  int prompts_per_step;
  /// The length of an epoch.
  std::uint64_t data_rows;
  int engine_ranks = 1;
  bool offload = false;
  /// By how many versions a token may lag behind the weights that train on it.
  int max_staleness = 0;
  /// Whether each engine has one worker, on the first of its devices.
  bool servers = false;
  /// Any schedule but the plain one, whose steps take their prompts in the data's order.
  bool streams = false;
  /// Beyond a step's own.
  int surplus_groups = 0;
  /// Engines generate through updates, and get a version before its step commits.
  bool shadow = false;

  /// How many steps may be filled without a group that has begun. With no staleness it is passed over twice,
  /// and then waits its turn among the surplus.
  int patience() const {
    return max_staleness > 0 ? max_staleness : 2 + (surplus_groups + prompts_per_step - 1) / prompts_per_step;
  }
};

}  // namespace baton::invariants
