#pragma once

#include <algorithm>
#include <array>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/leases.hpp"
#include "coordinator/core/restarts.hpp"
#include "protocol/vocabulary.hpp"

namespace baton::core {

enum class Health : std::uint8_t {
  /// One of its devices has no keeper, and none has a worker.
  absent,
  /// It has stopped or joined, and has yet to be launched.
  waiting,
  starting,
  /// Started in a running job, and asked for nothing yet.
  fresh,
  /// Taking the served version from the mirrors, beside the stages.
  catching_up,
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

/// Whether the job counts on an engine.
enum class Standing : std::uint8_t {
  /// A spare, or one that has left. It is a newcomer once all its devices have keepers.
  out,
  /// It counts for recovery.min_engines, and the plain schedule makes no share for it until it serves.
  newcomer,
  member,
  /// It will not be started again.
  retiring
};

/// How far a newcomer is on its way to the served version.
struct CatchUp {
  enum class Step : std::uint8_t { wake_weights, pause, update, wake_kv_cache, resume };

  protocol::Version version;
  /// The last that had begun. A later one overwrites the mirrors.
  std::uint64_t round;
  Step step = Step::wake_weights;
  /// The first of any rank.
  std::optional<std::string> failure;
};

/// How far the version being made has come beside the one that an engine serves.
enum class Shadow : std::uint8_t { empty, filling, failed, verified };

/// What a job and a service both know of an engine, all ranks together.
struct EngineState {
  /// The version that has passed coverage and digest.
  std::optional<protocol::Version> holds;
  /// Since it last served.
  int failed_updates = 0;
  std::string last_failure;
  Restarts restarts;
  /// Its workers were dismissed with it, and the new ones have yet to start it.
  bool lost_workers = false;
  /// A server that frees nothing keeps its leases. Its worker starts a replacement asleep all the same.
  Holdings asleep_under_lease;
  /// Each start of several ranks has a number, which keeps its rendezvous apart from the earlier ones.
  int life = 0;
};

class Engine : public EngineState {
 public:
  /// Empty unless it is serving.
  Shadow shadow = Shadow::empty;
  /// Of its last failure.
  bool failed_in_copy = false;
  /// Since it last served, a copy has failed that may have been a relay's fault.
  bool was_let_down = false;
  /// Its latest since it last served. It gets only one, or a slow link would keep it out of every update.
  std::optional<CatchUp> catch_up;

  Health health() const { return health_; }
  Standing standing() const { return standing_; }
  bool is(std::initializer_list<Health> states) const { return std::ranges::count(states, health_) > 0; }
  /// Whether the stages may ask things of it.
  bool is_up() const {
    return health_ >= Health::fresh && health_ <= Health::serving && health_ != Health::catching_up;
  }
  bool is_suspect() const { return health_ == Health::suspect || shadow == Shadow::failed; }
  bool is_retiring() const { return standing_ == Standing::retiring; }
  bool is_counted_on() const { return standing_ == Standing::newcomer || standing_ == Standing::member; }

 private:
  friend class Engines;

  Health health_ = Health::starting;
  Standing standing_ = Standing::member;
};

/// All of a job's, with counts that spare an event a look at each.
class Engines {
 public:
  explicit Engines(int engines);

  Engine& operator[](int index) { return engines_[index]; }
  const Engine& operator[](int index) const { return engines_[index]; }
  auto begin() { return engines_.begin(); }
  auto end() { return engines_.end(); }

  void set(Engine& engine, Health health);
  void set(Engine& engine, Standing standing);
  /// It is retired until the next start, and keeps only its standing and its count of restarts.
  void reset(Engine& engine);

  bool any(std::initializer_list<Health> states) const;
  bool any_is_up() const { return up_ > 0; }
  /// In order.
  std::span<const int> serving() const;
  int members() const { return count(Standing::member); }
  int counted_on() const { return members() + count(Standing::newcomer); }

 private:
  int count(Standing standing) const { return by_standing_.at(static_cast<std::size_t>(standing)); }

  std::vector<Engine> engines_;
  std::array<int, static_cast<std::size_t>(Health::retired) + 1> by_health_{};
  std::array<int, static_cast<std::size_t>(Standing::retiring) + 1> by_standing_{};
  int up_ = 0;
  /// Made when it is first asked for after a change.
  mutable std::optional<std::vector<int>> serving_;
};

}  // namespace baton::core
