#pragma once

#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "protocol/envelope.hpp"
#include "protocol/time.hpp"
#include "worker/gate.hpp"

namespace baton::worker {

enum class StepId : std::uint64_t {};

struct Outcome {
  std::optional<std::string> failure;
  /// The digest of all that the rank holds, from `check_digest`.
  std::optional<std::uint64_t> digest;
  /// From `check_coverage`.
  std::optional<protocol::Traffic> traffic;
  /// From `copy`.
  std::optional<protocol::Streamed> streamed;
  /// From `swap`.
  std::optional<protocol::Swapped> swapped;
};

/// A fault, with the name of the check that found it.
inline std::optional<std::string> labelled(const std::string& check,
                                           const std::optional<std::string>& fault) {
  return fault ? std::optional(check + ": " + *fault) : std::nullopt;
}

// Events

struct Request {
  protocol::RequestId id;
  protocol::Message body;
};
struct StepEnded {
  StepId step;
  Outcome outcome;
};
/// The engine has died or is being stopped. The next one gets a new Lifecycle.
struct EngineLost {
  std::string how;
};
struct Tick {
  /// What a copy is waiting for, where the engine's side knows.
  std::optional<std::string> awaited;
};

using Event = std::variant<Request, StepEnded, EngineLost, Tick>;

// Effects

struct Perform {
  StepId step;
  Action action;
  protocol::Version version;
  /// A fault that has to be played out on the bytes themselves.
  std::optional<protocol::Fault> sabotage;
  /// In an update of a job across hosts.
  std::optional<protocol::Itinerary> itinerary;
  /// Which of the two an update or a swap is for, where there is a shadow.
  int arena = 0;
};
/// The command has failed short of an outcome, so no step of it is awaited or will follow.
struct Abandon {
  std::string reason;
};
/// The request passed the gate. The engine's reply answers it.
struct Admit {
  Request request;
};
struct Report {
  protocol::Envelope envelope;
};
/// Of the worker itself.
struct Crash {};
struct StrikeEngine {
  protocol::Blow blow;
};

using Effect = std::variant<Perform, Abandon, Admit, Report, Crash, StrikeEngine>;
using Effects = std::vector<Effect>;

struct LifecycleSettings {
  int worker;
  UpdateRules rules;
  bool asleep;
  /// For each phase.
  protocol::Duration timeout;
  std::vector<protocol::Fault> faults;
};

/// Runs the coordinator's commands one at a time, as steps with deadlines, behind the gate.
class Lifecycle {
 public:
  explicit Lifecycle(LifecycleSettings settings);

  Effects handle(protocol::Instant now, Event event);

  /// When a Tick is next due.
  std::optional<protocol::Instant> next_tick() const;

 private:
  struct Command {
    protocol::RequestId id;
    protocol::Version version;
    Steps steps;
    protocol::Message reply;
    std::optional<protocol::Itinerary> itinerary;
  };

  void on(Request request);
  void on(const StepEnded& ended);
  void on(const EngineLost& lost);
  void on(const Tick& tick);

  std::variant<Command, std::string> interpret(const Request& request) const;
  protocol::WorkerStatus status() const;
  void advance();
  std::optional<protocol::Fault> take_fault(protocol::Phase phase);
  void start_step(const std::optional<protocol::Fault>& fault);
  void perform(const std::optional<protocol::Fault>& sabotage);
  void end_phase(protocol::PhaseStatus status);
  void abandon(const std::string& reason);
  void fail(const std::string& reason);
  void reply(protocol::RequestId id, protocol::Message body);
  void notify(protocol::Message body);

  LifecycleSettings settings_;
  Gate gate_;
  /// How the engine ended, once it has.
  std::optional<std::string> loss_;
  std::optional<Command> command_;
  StepId step_{};
  std::optional<protocol::Phase> running_phase_;
  protocol::Instant phase_start_;
  /// Verify pauses between its checks and its probe. This is the time that it has taken so far.
  protocol::Duration verify_so_far_{};
  std::optional<protocol::Instant> delayed_until_;
  protocol::Instant now_;
  Effects effects_;
};

}  // namespace baton::worker
