#pragma once

#include <algorithm>
#include <initializer_list>
#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/leases.hpp"
#include "coordinator/core/restarts.hpp"
#include "protocol/vocabulary.hpp"

namespace baton::core {

enum class Health {
  starting,
  /// Running, without the version that is wanted.
  stale,
  updating,
  /// Its update failed, and the trainer may be the cause.
  suspect,
  /// Its update is to be sent again.
  due,
  /// Holds the version, behind a shut gate.
  verified,
  serving,
  stopping,
  /// Stopped for good.
  retired
};

/// What the core knows of an engine, all ranks together.
struct Engine {
  Health health = Health::starting;
  /// The version that has passed coverage and digest.
  std::optional<protocol::Version> holds;
  /// Since it last served.
  int failed_updates = 0;
  std::string last_failure;
  Restarts restarts;
  /// It will not be started again.
  bool retiring = false;
  /// Its workers were dismissed with it, and the new ones have yet to start it.
  bool lost_workers = false;
  /// It has stopped, and its replacement has yet to be launched.
  bool awaits_launch = false;
  /// A server that frees nothing keeps its leases. Its worker starts a replacement asleep all the same.
  Holdings asleep_under_lease;
  /// Each start of several ranks has a number, which keeps its rendezvous apart from the earlier ones.
  int life = 0;

  bool is(std::initializer_list<Health> states) const { return std::ranges::count(states, health) > 0; }
  bool is_up() const { return !is({Health::starting, Health::stopping, Health::retired}); }
};

class Engines : public std::vector<Engine> {
 public:
  using std::vector<Engine>::vector;

  bool any(std::initializer_list<Health> states) const {
    return std::ranges::any_of(*this, [&](const Engine& engine) { return engine.is(states); });
  }

  bool any_awaits_launch() const { return std::ranges::any_of(*this, &Engine::awaits_launch); }

  int unretired() const { return static_cast<int>(std::ranges::count(*this, false, &Engine::retiring)); }
};

}  // namespace baton::core
