#pragma once

#include <functional>

#include "process/children.hpp"
#include "worker/lifecycle.hpp"

namespace baton::worker {

/// What the lifecycle's effects need of an inference engine. Every callback runs on the loop, never at once.
class Engine {
 public:
  using OnOutcome = std::function<void(Outcome)>;

  virtual ~Engine() = default;

  /// Comes before each `start`. Nothing for an engine whose process is not the worker's. It may throw.
  virtual std::optional<process::Command> launch() = 0;
  /// Has a new process load the model, paused and with both tags asleep. Its ranks meet at `rendezvous`, or
  /// else at the one in the settings.
  virtual void start(const std::optional<std::string>& rendezvous, OnOutcome done) = 0;
  /// Frees what the worker held for a process that has ended, once all work on that memory has.
  virtual void release(OnOutcome done) = 0;
  virtual void perform(const Perform& step, OnOutcome done) = 0;
  virtual void abandon(const std::string& reason) = 0;
  /// No other rank may take anything of the last attempt at an update.
  virtual void drop_shadow() {}
  /// Who the step in progress is waiting for, where more is known than its action.
  virtual std::optional<std::string> awaited() const = 0;
  /// How a process ended, with what it said if that is known.
  virtual std::string describe(const process::Exit& exit) const { return exit.how; }
  /// For a `generate` or `logprobs` that passed the gate.
  virtual void serve(protocol::Message request, std::function<void(protocol::Message)> answer) = 0;
};

}  // namespace baton::worker
