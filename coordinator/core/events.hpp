#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/core/records.hpp"
#include "protocol/envelope.hpp"

namespace baton::core {

// What happens to the core

/// The task process is prepared, and the job can begin.
struct Begin {};
struct Received {
  protocol::Peer peer;
  protocol::Envelope envelope;
};
struct Exited {
  protocol::Peer peer;
  bool clean;
  std::string how;
  /// By a signal.
  bool killed = false;
};
/// A process that was dismissed has ended, and so have all its descendants.
struct Gone {
  protocol::Peer peer;
};
/// A keeper is there to start the device's worker. It may come before or after the worker is launched.
struct Joined {
  int device;
};
/// The device's keeper was told to end, or was cut off. Exited follows for a worker that was running.
struct Left {
  int device;
  /// Its engine is not wanted any more, so nobody waits for the keeper to come back.
  bool for_good;
};
struct Interrupted {
  std::string signal;
};
struct Tick {};

using Event = std::variant<Begin, Received, Exited, Gone, Joined, Left, Interrupted, Tick>;

// What it asks of its shell

/// Its hello is expected from now on, and its trainer rank's.
struct LaunchWorker {
  int index;
};
struct LaunchTask {};
struct Send {
  protocol::Peer peer;
  protocol::Envelope envelope;
};
/// Stop hearing the task process, or a worker and its trainer rank, and kill what is left of them. No Exited
/// follows.
struct Dismiss {
  protocol::Peer peer;
};
/// For the task process or a worker.
struct StrikeChild {
  protocol::Peer peer;
  protocol::Blow blow;
};

using Effect = std::variant<LaunchWorker, LaunchTask, Send, Dismiss, StrikeChild, Record>;
using Effects = std::vector<Effect>;

}  // namespace baton::core
