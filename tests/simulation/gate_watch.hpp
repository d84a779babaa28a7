#pragma once

#include "worker/lifecycle.hpp"

namespace baton::simulation {

/// A correct core never leans on a worker's gate, so a broken gate would not show. This follows which steps
/// have really succeeded, and after each event asks of the lifecycle what a careless caller might.
class GateWatch {
 public:
  GateWatch(int device, const worker::UpdateRules& rules, bool of_server);

  /// Before the lifecycle handles it.
  void see(const worker::Event& event);
  void see(const worker::Effects& effects, worker::Lifecycle& lifecycle, protocol::Instant now);

 private:
  void begin(const worker::Perform& step);
  void on_failure(protocol::Phase phase);
  void try_to_continue(worker::Lifecycle copy, protocol::Instant now) const;

  int device_;
  bool of_server_;
  bool has_shadow_;
  /// With a shadow: a swap or a resume has succeeded, and no pause has begun or failure come since.
  bool is_serving_ = false;
  /// An action's bit is set in `passed_` if it has succeeded since the weights were last in doubt.
  unsigned required_;
  unsigned passed_ = 0;
  std::optional<worker::Perform> step_;
  protocol::Version last_copied_{};
};

}  // namespace baton::simulation
