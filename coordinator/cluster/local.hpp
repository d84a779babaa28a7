#pragma once

#include <map>

#include "coordinator/cluster/launcher.hpp"
#include "coordinator/core/setup.hpp"

namespace baton::cluster {

/// Workers as children of this process, with Unix sockets alone.
class LocalLauncher final : public Launcher {
 public:
  LocalLauncher(Means means, const core::Setup& setup, std::string endpoint);

  void launch(int device) override;
  void dismiss(int device) override;
  void strike(int device, protocol::Blow blow) override;

 private:
  Means means_;
  std::string endpoint_;
  std::filesystem::path sockets_;
  bool shares_gpus_;
  /// Of each device's latest worker.
  std::map<int, process::ChildId> workers_;
};

}  // namespace baton::cluster
