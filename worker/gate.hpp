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

  bool is_open() const { return open_; }
  Tags asleep() const { return asleep_; }
  Unchecked unchecked() const { return unchecked_; }
  /// The version that has passed coverage and digest, if the engine holds one.
  std::optional<protocol::Version> version() const { return version_; }

 private:
  void lose_weights(std::string reason);

  Action last_check_;
  bool open_ = false;
  bool flushed_ = false;
  Tags asleep_;
  std::optional<protocol::Version> version_;
  std::string why_no_weights_ = "the weights are absent until the first update";
  Unchecked unchecked_ = Unchecked::digest_and_probe;
};

}  // namespace baton::worker
