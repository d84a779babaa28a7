#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "tests/simulation/script.hpp"

namespace baton::simulation {

/// Paths that few runs take, and that a test of many must show to have run.
BOOST_DEFINE_ENUM_CLASS(Branch, retry, engine_restart, task_restart, worker_relaunch, retire, republish,
                        roll_back, resume, torn_checkpoint, checkpoint_on_signal, dismissed_unheard,
                        spoilt_server, room_made, rehearsed_fault, several_versions, at_the_bound,
                        tokens_carried, filtered, kept_despite_filter, unscorable, cancelled, shed, evaluated,
                        cut_off, given_up, excused, caught_up, missed_catch_up, swapped, unfired_fault)

using Tally = std::array<std::uint64_t, static_cast<std::size_t>(Branch::unfired_fault) + 1>;

/// Thrown where it is seen, which ends the simulation.
struct Violation {
  /// Such as "gate".
  std::string promise;
  std::string detail;

  bool operator==(const Violation&) const = default;
};

enum class Detail {
  none,
  /// Mishaps, recoveries, steps, checkpoints and ends, with none of the core's wording.
  outline,
  everything
};

struct Outcome {
  /// With the mishaps that happened.
  Script script;
  std::optional<Violation> violation;
  std::vector<std::string> trace;
  Tally tally{};

  bool operator==(const Outcome&) const = default;
};

}  // namespace baton::simulation
