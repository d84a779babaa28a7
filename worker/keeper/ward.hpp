#pragma once

#include <filesystem>
#include <optional>

#include "process/children.hpp"
#include "protocol/invitation.hpp"

namespace baton::worker {

/// A keeper's worker process, of which there is one at a time.
class Ward {
 public:
  /// `folder` is the keeper's own. Throws if there is no way to the coordinator.
  Ward(process::Children& children, std::filesystem::path folder, const protocol::Invitation& invitation,
       const std::string& host, bool shares_gpu);

  void start(int device, std::function<void(process::Exit)> on_exit);
  void signal(int signal);
  /// Kills it with all its descendants, and `on_exit` is not called any more. `on_gone` may run at once.
  void stop(std::function<void()> on_gone);

 private:
  process::Children& children_;
  std::filesystem::path folder_;
  /// Less what differs between starts.
  process::Command command_;
  std::optional<process::ChildId> process_;
  int starts_ = 0;
};

}  // namespace baton::worker
