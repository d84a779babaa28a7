#pragma once

#include <functional>

#include "worker/lifecycle.hpp"

namespace baton::worker {

/// What the lifecycle's effects need of an inference engine. Every callback runs on the loop, never at once.
class Engine {
 public:
  using OnOutcome = std::function<void(Outcome)>;

  virtual ~Engine() = default;

  /// Starts the engine, paused and with both tags asleep.
  virtual void start(OnOutcome done) = 0;
  virtual void perform(const Perform& step, OnOutcome done) = 0;
  virtual void abandon() = 0;
  /// Who a copy in progress is waiting for.
  virtual std::optional<std::string> awaited() const = 0;
  /// For a `generate` or `logprobs` that passed the gate.
  virtual void serve(protocol::Message request, std::function<void(protocol::Message)> answer) = 0;
};

}  // namespace baton::worker
