#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "coordinator/core/step_record.hpp"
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
};
struct Interrupted {
  std::string signal;
};
struct Tick {};

using Event = std::variant<Begin, Received, Exited, Interrupted, Tick>;

// What it asks of its shell

struct LaunchWorker {
  int index;
};
struct Send {
  protocol::Peer peer;
  protocol::Envelope envelope;
};
struct PhaseRecord {
  int engine;
  int worker;
  protocol::PhaseEnded phase;
};
struct UpdateRecord {
  int engine;
  int worker;
  protocol::Version version;
  protocol::Updated updated;
};
struct Alarm {
  int step;
  std::string kind;
  std::string message;
};
struct End {
  std::optional<std::string> failure;
};

using Effect =
    std::variant<LaunchWorker, Send, PhaseRecord, UpdateRecord, protocol::Fault, StepRecord, Alarm, End>;
using Effects = std::vector<Effect>;

}  // namespace baton::core
