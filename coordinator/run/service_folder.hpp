#pragma once

#include <optional>
#include <string>

#include "coordinator/job/load.hpp"
#include "coordinator/run/lock.hpp"
#include "coordinator/run/log.hpp"
#include "coordinator/run/rows.hpp"
#include "coordinator/run/status_file.hpp"

namespace baton::coordinator {

/// A `baton serve`'s hold on its folder. It writes none of the files by which a run is known.
class ServiceFolder {
 public:
  /// Locks the folder and changes nothing in it. Throws job::BadInput if it holds a run, or is in use.
  explicit ServiceFolder(job::LoadedJob loaded);
  ~ServiceFolder();

  void begin();
  /// Tells trainers where to connect, for as long as this lives.
  void announce(const std::string& endpoint) const;

  void log(const auto& record) { events_->append(event_row(record)); }
  void show(const core::Snapshot& snapshot) { status_->show(snapshot); }

 private:
  void require_no_other_job() const;

  job::LoadedJob loaded_;
  std::optional<FolderLock> lock_;
  std::optional<Log> events_;
  std::optional<StatusFile> status_;
};

bool holds_service(const std::filesystem::path& folder);

/// For a run that takes the folder, so that a service's events do not pass for its own.
void set_service_aside(const std::filesystem::path& folder);

}  // namespace baton::coordinator
