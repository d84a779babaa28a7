#include "coordinator/run/service_folder.hpp"

#include "coordinator/run/layout.hpp"
#include "coordinator/run/run_folder.hpp"

namespace baton::coordinator {

namespace fs = std::filesystem;

ServiceFolder::ServiceFolder(job::LoadedJob loaded) : loaded_(std::move(loaded)) {
  blaming_run_dir(loaded_, [this] {
    lock_.emplace(loaded_.job.run_dir);
    require_no_other_job();
    // One that was killed has left this behind.
    fs::remove(loaded_.job.run_dir / kEndpointFile);
  });
}

ServiceFolder::~ServiceFolder() {
  if (std::error_code ignored; status_) {
    fs::remove(loaded_.job.run_dir / kEndpointFile, ignored);
  }
}

void ServiceFolder::require_no_other_job() const {
  const fs::path& folder = loaded_.job.run_dir;
  if (fs::exists(folder / kFormatFile) || fs::exists(folder / kJournalFile)) {
    throw BadFolder("{} holds a run, and baton serve needs a folder of its own. Add run_dir=ANOTHER_FOLDER",
                    folder.string());
  }
  if (runs_unseen(folder)) {
    refuse_as_in_use(folder);
  }
}

void ServiceFolder::begin() {
  blaming_run_dir(loaded_, [this] {
    const fs::path& folder = loaded_.job.run_dir;
    // A job whose lock is not visible here may have begun while this one was being checked.
    require_no_other_job();
    replace_file(folder / kServedJobFile, loaded_.yaml, Durability::synced);
    events_.emplace(folder / kEventsFile);
    status_.emplace(folder, lock_->works());
    log(RunBegun{protocol::Version{0}, false});
    lock_->mark_begun();
  });
}

void ServiceFolder::announce(const std::string& endpoint) const {
  replace_file(loaded_.job.run_dir / kEndpointFile, endpoint + '\n', Durability::cached);
}

bool holds_service(const fs::path& folder) {
  return fs::exists(folder / kServedJobFile) && !fs::exists(folder / kFormatFile) &&
         !fs::exists(folder / kJournalFile);
}

void set_service_aside(const fs::path& folder) {
  if (holds_service(folder) && fs::exists(folder / kEventsFile)) {
    fs::rename(folder / kEventsFile, folder / kServedEventsFile);
    fs::remove(folder / kEndpointFile);
  }
}

}  // namespace baton::coordinator
