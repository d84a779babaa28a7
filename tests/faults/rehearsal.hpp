#pragma once

#include "tests/faults/job.hpp"

namespace baton::faults {

/// A fault, and what the policy says must come of it.
struct Cell {
  std::string role;
  std::string at;
  std::string action;
  /// The action of a `recovery` event, "stop" if the job fails and is run again, or "none".
  std::string remedy;
  int worker = 0;

  /// As an entry of `faults`.
  std::string at_version(int version) const;
  std::string name() const { return role + "_" + action + "_at_" + at; }
};

/// Deadlines that a test can afford to see pass.
inline const Words kShortDeadlines{"update.timeout=3s", "rollout.timeout=3s", "trainer.timeout=4s",
                                   "reward.timeout=500ms"};

/// The override that puts each cell two versions after the one before, so that it is over before the next.
std::string faults_for(const std::vector<Cell>& cells);

/// Runs a job with all these faults to its end. Expects that each fires once and has its remedy, and that
/// the job ends as an unbroken one does. Returns, for each cell, the events from its fault to the next.
std::vector<Events> rehearse(const std::vector<Cell>& cells, const Recipe& recipe = {}, Words overrides = {});

}  // namespace baton::faults
