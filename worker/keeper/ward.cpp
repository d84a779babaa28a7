#include "worker/keeper/ward.hpp"

#include <csignal>

#include "process/programs.hpp"
#include "protocol/network.hpp"

namespace baton::worker {

using namespace protocol;

Ward::Ward(process::Children& children, std::filesystem::path folder, const Invitation& invitation,
           const std::string& host, bool shares_gpu)
    : children_(children), folder_(std::move(folder)) {
  const std::filesystem::path copy = folder_ / "invitation.json";
  write_invitation(copy, invitation);
  command_ = {.arguments = {process::sibling_program("baton-worker"), "--coordinator",
                            invitation.endpoint().text, "--invitation", copy, "--host", host},
              .orphan_signal = SIGKILL};
  if (shares_gpu) {
    command_.arguments.emplace_back("--shares-gpu");
  }
  const std::string address = own_address_toward(invitation.address);
  command_.environment["BATON_HOST_ADDRESS"] = address;
  if (const auto interface = interface_with(address)) {
    // Without the sign, NCCL takes every interface whose name begins so.
    for (const auto& [name, value] :
         {std::pair{"GLOO_SOCKET_IFNAME", *interface}, {"NCCL_SOCKET_IFNAME", "=" + *interface}}) {
      if (std::getenv(name) == nullptr) {
        command_.environment[name] = value;
      }
    }
  }
}

void Ward::start(int device, std::function<void(process::Exit)> on_exit) {
  // Others must not take a new worker's sockets for its predecessor's.
  std::filesystem::remove_all(folder_ / std::to_string(starts_));
  const std::filesystem::path sockets = folder_ / std::to_string(++starts_);
  std::filesystem::create_directory(sockets);
  process::Command command = command_;
  command.arguments.insert(command.arguments.end(), {"--index", std::to_string(device), "--folder", sockets});
  process_ = children_.spawn(command, std::move(on_exit));
}

void Ward::signal(int signal) {
  if (process_) {
    children_.signal(*process_, signal);
  }
}

void Ward::stop(std::function<void()> on_gone) {
  process_ ? children_.dismiss(*process_, std::move(on_gone)) : on_gone();
}

}  // namespace baton::worker
