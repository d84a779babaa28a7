#include "coordinator/cluster/local.hpp"

#include <csignal>

#include "process/programs.hpp"
#include "protocol/blow.hpp"

namespace baton::cluster {

using namespace protocol;

LocalLauncher::LocalLauncher(Means means, const core::Setup& setup, std::string endpoint)
    : means_(std::move(means)),
      endpoint_(std::move(endpoint)),
      sockets_(setup.sockets),
      shares_gpus_(setup.hardware.on_gpus && setup.hardware.devices_per_gpu > 1) {}

void LocalLauncher::launch(int device) {
  process::Command command{
      .arguments = {process::sibling_program("baton-worker"), "--index", std::to_string(device),
                    "--coordinator", endpoint_, "--folder", sockets_},
      .orphan_signal = SIGTERM};
  if (shares_gpus_) {
    command.arguments.emplace_back("--shares-gpu");
  }
  workers_[device] = means_.children.spawn(command, [this, device](const process::Exit& exit) {
    means_.tell(core::Exited{{PeerRole::worker, device}, exit.clean, exit.how, exit.killed});
  });
}

void LocalLauncher::dismiss(int device) {
  means_.children.dismiss(workers_.at(device),
                          [this, device] { means_.tell(core::Gone{{PeerRole::worker, device}}); });
}

void LocalLauncher::strike(int device, Blow blow) {
  means_.children.signal(workers_.at(device), signal_for(blow));
}

}  // namespace baton::cluster
