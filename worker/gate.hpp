#pragma once

#include <optional>
#include <string>

#include "worker/steps.hpp"

namespace baton::worker {

/// What is known of an engine and its weights, and so what it may be asked to do.
/// Each `*_obstacle` gives the reason for a refusal, or nothing.
class Gate {
 public:
  Gate(const UpdateRules& rules, bool asleep);

  std::optional<std::string> generation_obstacle() const;
  std::optional<std::string> update_obstacle() const;
  std::optional<std::string> continue_obstacle(protocol::Version version) const;

  void before(Action action);
  void after(Action action, protocol::Version version);
  /// From here, only a whole new update opens the gate.
  void fail(const std::string& reason);
  /// As `fail`, unless the action was on the shadow, which leaves the served weights as they were.
  void fail_in(Action action, const std::string& reason);
  void drop_shadow() { in_shadow_.reset(); }

  bool is_open() const { return open_; }
  Tags asleep() const { return asleep_; }
  Unchecked unchecked() const { return unchecked_; }
  /// The version that has passed coverage and digest, if the engine holds one.
  std::optional<protocol::Version> version() const { return version_; }
  /// The version that has passed all of verify in the shadow, and waits to be swapped in.
  std::optional<protocol::Version> in_shadow() const { return in_shadow_; }
  /// The one that updates go to.
  int arena() const { return has_shadow_ ? 1 - served_arena_ : served_arena_; }

 private:
  bool is_on_shadow(Action action) const;
  void lose_weights(std::string reason);

  bool has_shadow_;
  Action last_check_;
  bool open_ = false;
  bool flushed_ = false;
  Tags asleep_;
  std::optional<protocol::Version> version_;
  std::optional<protocol::Version> in_shadow_;
  int served_arena_ = 0;
  std::string why_no_weights_ = "the weights are absent until the first update";
  Unchecked unchecked_ = Unchecked::digest_and_probe;
};

}  // namespace baton::worker
