#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/job/load.hpp"
#include "process/companion.hpp"

namespace baton::coordinator {

/// The process that passes the run's logs on to dashboards, if the job asks for any. It only reads the run
/// folder, so once it is open, it can neither stop nor slow the job. It must be made before the Shell.
class Watcher {
 public:
  explicit Watcher(const job::LoadedJob& loaded);
  /// Waits until the dashboards have the job's end.
  ~Watcher();

  /// One of these two may be called. They throw job::BadInput.
  void check() { ask(false); }
  /// Returns where the dashboards are.
  std::vector<std::string> open();

 private:
  std::vector<std::string> ask(bool to_open);

  const job::LoadedJob& loaded_;
  std::optional<process::Companion> process_;
  bool is_open_ = false;
};

}  // namespace baton::coordinator
