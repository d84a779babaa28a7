#include "worker/gate.hpp"

#include <fmt/core.h>

#include <utility>

namespace baton::worker {

Gate::Gate(const UpdateRules& rules, bool asleep)
    : has_shadow_(rules.shadow), last_check_(*update_steps(rules).back().action), asleep_{asleep, asleep} {}

bool Gate::is_on_shadow(Action action) const {
  switch (action) {
    case Action::restore:
    case Action::copy:
    case Action::finalize:
    case Action::check_coverage:
    case Action::check_digest:
    case Action::probe:
      return has_shadow_;
    default:
      return false;
  }
}

std::optional<std::string> Gate::generation_obstacle() const {
  if (open_) {
    return std::nullopt;
  }
  return fmt::format("the gate is shut: {}",
                     version_ ? "generation is paused until continue_generation" : why_no_weights_);
}

std::optional<std::string> Gate::update_obstacle() const {
  if (!flushed_ && !(has_shadow_ && open_)) {
    return "an update needs pause_generation first";
  }
  if (asleep_.weights) {
    return "an update needs the weights awake";
  }
  return std::nullopt;
}

std::optional<std::string> Gate::continue_obstacle(protocol::Version version) const {
  if (in_shadow_ != version && version_ != version) {
    if (!version_) {
      return why_no_weights_;
    }
    return fmt::format("the engine holds version {}, not {}", *version_, version);
  }
  if (asleep_.weights || asleep_.kv_cache) {
    return fmt::format("the engine's {} tag is asleep", asleep_.weights ? "weights" : "kv_cache");
  }
  return std::nullopt;
}

// A step that fails may have done part of its work, so what it endangers is given up before it starts.
void Gate::before(Action action) {
  if (is_on_shadow(action)) {
    drop_shadow();
    return;
  }
  // The engine takes requests in order, so each is served by one version or the other.
  open_ = open_ && action == Action::swap;
  switch (action) {
    case Action::restore:
    case Action::copy:
      lose_weights("an update is under way");
      break;
    case Action::discard_weights:
      lose_weights("the weights are absent: a sleep discarded them, and no update has followed");
      break;
    case Action::park_weights:
      unchecked_ = Unchecked::digest_and_probe;
      break;
    case Action::sleep_weights:
      asleep_.weights = true;
      break;
    case Action::sleep_kv_cache:
      asleep_.kv_cache = true;
      break;
    case Action::resume:
    case Action::swap:
      flushed_ = false;
      break;
    default:
      break;
  }
}

void Gate::after(Action action, protocol::Version version) {
  if (action == last_check_ && has_shadow_) {
    in_shadow_ = version;
  } else if (action == last_check_) {
    version_ = version;
    unchecked_ = Unchecked::probe;
  }
  switch (action) {
    case Action::flush:
      flushed_ = true;
      break;
    case Action::wake_weights:
      asleep_.weights = false;
      break;
    case Action::wake_kv_cache:
      asleep_.kv_cache = false;
      break;
    case Action::swap:
      version_ = std::exchange(in_shadow_, std::nullopt);
      served_arena_ = arena();
      [[fallthrough]];
    case Action::resume:
      unchecked_ = Unchecked::nothing;
      open_ = true;
      break;
    default:
      break;
  }
}

void Gate::fail(const std::string& reason) {
  open_ = false;
  flushed_ = false;
  drop_shadow();
  lose_weights(fmt::format("no update has succeeded since this failure: {}", reason));
}

void Gate::fail_in(Action action, const std::string& reason) {
  is_on_shadow(action) && version_ ? drop_shadow() : fail(reason);
}

void Gate::lose_weights(std::string reason) {
  version_.reset();
  why_no_weights_ = std::move(reason);
}

}  // namespace baton::worker
