#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/core/waits.hpp"
#include "protocol/envelope.hpp"
#include "protocol/time.hpp"

namespace baton::core {

struct WorkerSnapshot {
  int worker;
  std::optional<int> engine;
  std::optional<int> trainer;
  /// The phase that it is in, or else a state such as "idle", "starting" or "retired".
  std::string phase;
  /// What its engine holds, past coverage and digest.
  std::optional<protocol::Version> version;
  bool gate_open;
  /// Of its engine, as they count against recovery.max_restarts.
  int restarts;
};

struct WaitSnapshot {
  protocol::Peer peer;
  /// Such as "in phase copy of version 2".
  std::string purpose;
  protocol::Instant since;
  protocol::Duration limit;
  /// The job key that sets the limit.
  std::string limit_key;
};

/// A running job as `baton status` shows it.
struct Snapshot {
  std::string stage;
  /// The version being made.
  protocol::Version version;
  std::optional<protocol::Version> checkpoint;
  std::vector<WorkerSnapshot> workers;
  std::vector<WaitSnapshot> waits;

  void add(const Waits& more) {
    for (const auto& [peer, wait] : more.all()) {
      waits.push_back({peer, wait.purpose, wait.since, wait.limit.duration, std::string(wait.limit.key)});
    }
  }
};

}  // namespace baton::core
