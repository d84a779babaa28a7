#pragma once

#include <deque>
#include <optional>

#include "protocol/messages.hpp"
#include "weights/post_process.hpp"

namespace baton::worker {

BOOST_DEFINE_ENUM_CLASS(Action, pause, abort, flush, restore, copy, finalize, check_coverage, check_digest,
                        probe, resume, sleep_kv_cache, sleep_weights, discard_weights, park_weights,
                        map_weights, wake_weights, wake_kv_cache, swap)

/// Otherwise it is the engine that is awaited.
bool is_the_workers_own(Action action);

/// One thing that a command has the engine's side do.
struct Step {
  protocol::Phase phase;
  /// Nothing for a phase that is skipped.
  std::optional<Action> action;
  bool ends_phase = true;
};

using Steps = std::deque<Step>;

struct UpdateRules {
  std::optional<weights::QuantizationConfig> quantization;
  bool digest;
  bool probe;
  /// An update goes to a second arena, beside generation.
  bool shadow = false;
};

struct Tags {
  bool weights = false;
  bool kv_cache = false;
};

Steps pause_steps(bool abort);
Steps update_steps(const UpdateRules& rules);

/// How much of verify the weights have yet to pass before generation may continue.
enum class Unchecked { nothing, probe, digest_and_probe };
Steps continue_steps(const UpdateRules& rules, Unchecked unchecked);
Steps swap_steps();

Steps sleep_steps(Tags tags, bool keep_weights);
Steps wake_steps(Tags tags);

}  // namespace baton::worker
