#pragma once

#include <functional>

#include "coordinator/core/events.hpp"
#include "process/children.hpp"
#include "protocol/hub.hpp"

namespace baton::cluster {

/// What the shell lends a launcher. All of it outlives the launcher.
struct Means {
  process::Loop& loop;
  process::Children& children;
  protocol::Hub& hub;
  /// Never called from within a launcher's own methods, but for `receive`.
  std::function<void(core::Event)> tell;
};

/// Starts and ends workers, wherever they are. It tells of Exited and Gone as the core expects.
class Launcher {
 public:
  virtual ~Launcher() = default;

  virtual void launch(int device) = 0;
  virtual void dismiss(int device) = 0;
  virtual void strike(int device, protocol::Blow blow) = 0;
  /// From a device's keeper.
  virtual void receive(int /*device*/, const protocol::Envelope& /*envelope*/) {}
  /// The job has ended. What this does not end is a child of this process.
  virtual void close() {}
};

}  // namespace baton::cluster
