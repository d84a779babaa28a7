#pragma once

#include <functional>
#include <optional>
#include <string>

#include "coordinator/core/core.hpp"
#include "coordinator/core/snapshot.hpp"
#include "coordinator/machine.hpp"
#include "process/children.hpp"
#include "protocol/hub.hpp"

namespace baton::coordinator {

/// The sockets and processes of one job. It turns what they do into the core's events.
class Shell {
 public:
  struct Observer {
    std::function<void(const core::Record&)> record;
    /// Called a few times a second while the job changes.
    std::function<void(const core::Snapshot&)> snapshot;
  };

  Shell();
  ~Shell();

  /// Starts the task process and has it check the model, the data and the reward. Throws job::BadInput.
  core::Setup prepare(const job::LoadedJob& loaded);

  /// Starts the task process and has it describe the model alone. Throws job::BadInput.
  core::Plan plan(const job::LoadedJob& loaded);

  /// Returns when the core has ended the job.
  void run(const core::Setup& setup, const core::History& history, const Observer& observer);

  /// Returns when the service has ended. `on_ready` gets the trainers' endpoint once the engines have
  /// started.
  void serve(const core::Setup& setup, const Observer& observer,
             const std::function<void(const std::string&)>& on_ready);

 private:
  /// Feeds a core::Core or a service::Service until it ends. `after` sees each event that it has outlived.
  template <class Machine>
  void drive(Machine& machine, const core::Setup& setup, const Observer& observer,
             const std::function<void(bool interrupted)>& after);
  /// Starts the task process, and returns its answer unless that is bad input.
  protocol::Message ask_task(const job::LoadedJob& loaded, const protocol::Message& request);
  void carry_out(const core::Setup& setup, const core::Effect& effect);
  void dismiss(const core::Setup& setup, protocol::Peer peer);
  void launch_task();
  void launch_worker(const core::Setup& setup, int index);
  void spawn(protocol::Peer peer, const process::Command& command);

  SocketFolder sockets_;
  core::Machine machine_ = inspect_machine(sockets_);
  std::string endpoint_ = "ipc://" + (sockets_.path() / "coordinator").string();
  process::Loop loop_;
  process::Children children_{loop_};
  /// Of each peer's latest process.
  std::map<protocol::Peer, process::ChildId> ids_;
  std::function<void(core::Event)> on_event_;
  protocol::Hub hub_;
};

}  // namespace baton::coordinator
