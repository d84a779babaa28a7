#pragma once

#include <functional>
#include <optional>
#include <string>

#include "coordinator/cluster/keepers.hpp"
#include "coordinator/core/core.hpp"
#include "coordinator/core/snapshot.hpp"
#include "process/socket_folder.hpp"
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

  explicit Shell(std::optional<cluster::Allocation> allocation = std::nullopt);
  ~Shell();

  /// Lets other hosts connect, if the job takes any. Throws job::BadInput.
  void listen(const job::LoadedJob& loaded);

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
  std::unique_ptr<cluster::Launcher> make_launcher(const core::Setup& setup);
  void receive(protocol::Peer peer, protocol::Envelope envelope);
  void tell(core::Event event);

  std::optional<cluster::Allocation> allocation_;
  process::SocketFolder sockets_;
  core::Machine machine_;
  std::string endpoint_ = "ipc://" + (sockets_.path() / "coordinator").string();
  process::Loop loop_;
  process::Children children_{loop_};
  process::ChildId task_{};
  bool is_preempted_ = false;
  std::function<void(core::Event)> on_event_;
  protocol::Hub hub_;
  std::optional<protocol::Invitation> invitation_;
  std::unique_ptr<cluster::Launcher> launcher_;
};

}  // namespace baton::coordinator
