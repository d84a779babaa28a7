#pragma once

#include <functional>

#include "worker/lifecycle.hpp"

namespace baton::worker {

/// What the lifecycle's effects need of an inference engine. Every callback runs on the loop, never at once.
class Engine {
 public:
  using OnOutcome = std::function<void(Outcome)>;

  virtual ~Engine() = default;

  /// Has a new process load the model, paused and with both tags asleep. Its ranks meet at `rendezvous`, or
  /// else at the one in the settings.
  virtual void start(const std::optional<std::string>& rendezvous, OnOutcome done) = 0;
  /// Frees what the worker held for a process that has ended, once all work on that memory has.
  virtual void release(OnOutcome done) = 0;
  virtual void perform(const Perform& step, OnOutcome done) = 0;
  virtual void abandon(const std::string& reason) = 0;
  /// Who a copy in progress is waiting for.
  virtual std::optional<std::string> awaited() const = 0;
  /// For a `generate` or `logprobs` that passed the gate.
  virtual void serve(protocol::Message request, std::function<void(protocol::Message)> answer) = 0;
};

}  // namespace baton::worker
