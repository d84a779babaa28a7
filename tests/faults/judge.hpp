#pragma once

#include <map>

#include "tests/faults/job.hpp"

namespace baton::faults {

/// What a job has made.
struct Result {
  /// The bytes of the final model's weights.
  std::string weights;
  /// Those that were trained, by position.
  std::map<std::uint64_t, std::uint64_t> rows;
  Events events;
};

/// Of a run with no fault and no checkpoint before the last. Each recipe is run once.
const Result& unbroken(const Recipe& recipe = {});

/// Expects that events.jsonl shows no broken promise, finished or not.
Result expect_promises_kept(Job& job);

/// Also expects that the job is done, that each version that an engine took is the unbroken run's, and that
/// the order of prompts and the final model are too.
void expect_as_if_unbroken(Job& job);

/// Prints a measured time, and adds it to the test's report. No test asserts on one.
void report_seconds(const std::string& name, double seconds);

}  // namespace baton::faults
