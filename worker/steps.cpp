#include "worker/steps.hpp"

#include <vector>

namespace baton::worker {
namespace {

using protocol::Phase;

void add_phase(Steps& steps, Phase phase, const std::vector<Action>& actions) {
  for (const Action& action : actions) {
    steps.push_back({phase, action, &action == &actions.back()});
  }
}

std::optional<Action> only_if(bool required, Action action) {
  return required ? std::optional(action) : std::nullopt;
}

}  // namespace

bool is_the_workers_own(Action action) {
  switch (action) {
    case Action::copy:
    case Action::restore:
    case Action::finalize:
    case Action::check_coverage:
    case Action::check_digest:
    case Action::discard_weights:
    case Action::park_weights:
    case Action::map_weights:
      return true;
    default:
      return false;
  }
}

Steps pause_steps(bool abort) {
  return {{Phase::pause, abort ? Action::abort : Action::pause}, {Phase::flush, Action::flush}};
}

Steps update_steps(const UpdateRules& rules) {
  Steps steps{
      {Phase::restore, only_if(weights::requires_restore_before_update(rules.quantization), Action::restore)},
      {Phase::copy, Action::copy},
      {Phase::finalize,
       only_if(weights::requires_post_process_after_update(rules.quantization), Action::finalize)},
      {Phase::verify, Action::check_coverage, false},
  };
  if (rules.digest) {
    steps.push_back({Phase::verify, Action::check_digest, false});
  }
  if (rules.probe && rules.shadow) {
    steps.push_back({Phase::verify, Action::probe});
  }
  // In place, the probe needs the KV memory, which comes back only after the trainer has left the device.
  steps.back().ends_phase = !rules.probe || rules.shadow;
  return steps;
}

Steps continue_steps(const UpdateRules& rules, Unchecked unchecked) {
  std::vector<Action> checks;
  if (rules.digest && unchecked == Unchecked::digest_and_probe) {
    checks.push_back(Action::check_digest);
  }
  if (rules.probe && unchecked != Unchecked::nothing) {
    checks.push_back(Action::probe);
  }
  Steps steps;
  add_phase(steps, Phase::verify, checks);
  add_phase(steps, Phase::continue_generation, {Action::resume});
  return steps;
}

Steps swap_steps() { return {{Phase::continue_generation, Action::swap}}; }

Steps sleep_steps(Tags tags, bool keep_weights) {
  std::vector<Action> actions;
  if (tags.weights || tags.kv_cache) {
    actions.push_back(Action::pause);
  }
  if (tags.kv_cache) {
    actions.push_back(Action::sleep_kv_cache);
  }
  if (tags.weights) {
    // The memory returns only once the engine has unmapped it too.
    actions.push_back(Action::sleep_weights);
    actions.push_back(keep_weights ? Action::park_weights : Action::discard_weights);
  }
  Steps steps;
  add_phase(steps, Phase::sleep, actions);
  return steps;
}

Steps wake_steps(Tags tags) {
  std::vector<Action> actions;
  if (tags.weights) {
    actions = {Action::map_weights, Action::wake_weights};
  }
  if (tags.kv_cache) {
    actions.push_back(Action::wake_kv_cache);
  }
  Steps steps;
  add_phase(steps, Phase::wake, actions);
  return steps;
}

}  // namespace baton::worker
