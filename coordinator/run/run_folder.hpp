#pragma once

#include <optional>
#include <string>
#include <vector>

#include "coordinator/run/eval_log.hpp"
#include "coordinator/run/lock.hpp"
#include "coordinator/run/log.hpp"
#include "coordinator/run/rows.hpp"
#include "coordinator/run/same_job.hpp"
#include "coordinator/run/status_file.hpp"

namespace baton::coordinator {

/// Before a job has begun, a folder that does not serve is bad input.
void blaming_run_dir(const job::LoadedJob& loaded, const std::function<void()>& work);

/// One run's hold on its folder. Its writes are ordered so that the process may be killed between any two,
/// or within one, and the next run resumes. A write that fails throws.
class RunFolder {
 public:
  /// Locks and reads the folder. This and `accept` change nothing in it, and throw job::BadInput unless the
  /// job can start or resume there.
  explicit RunFolder(const job::LoadedJob& loaded);

  /// Takes the digests of the job's data and models.
  void accept(const std::vector<protocol::Input>& inputs);

  /// Whether the job has run all its steps before, and its model is there.
  bool is_done() const;
  /// Keys that differ from the earlier run's, and may.
  const std::vector<job::Change>& changes() const { return changes_; }

  /// Clears what a killed run left, and opens the logs. Returns what the user should know, in lines.
  std::vector<std::string> begin();

  const core::History& history() const { return journal_.history; }

  void log(const auto& record) { events_->append(event_row(record)); }
  void log_step(const core::StepRecord& record);
  void log_eval(const core::EvalRecord& record);
  void log_recovery(const core::RecoveryRecord& record);
  void note_fired(const protocol::Fault& fault);
  void begin_checkpoint(protocol::Version version);
  void commit(const core::Checkpoint& checkpoint);
  void show(const core::Snapshot& snapshot) { status_->show(snapshot); }
  void end(const core::End& end);

 private:
  void inspect();
  void require_same_job(const std::vector<protocol::Input>* inputs);
  void drop_outdated_tokens(std::vector<std::string>& notes);
  void clear_models(std::vector<std::string>& notes) const;
  void open();
  void retract_from(protocol::Version first);
  void sync_logs() const;
  void save(Journal journal);
  bool has_steps() const { return earlier_ && earlier_->has_steps; }

  job::LoadedJob loaded_;
  std::optional<FolderLock> lock_;
  /// As it was when the lock was taken.
  std::optional<std::string> status_found_;
  std::optional<EarlierRun> earlier_;
  std::vector<job::Change> changes_;
  Journal journal_;
  /// A commit that reported an error may yet have happened. The next run finds out which checkpoint to keep.
  bool commit_in_doubt_ = false;
  std::optional<Log> events_;
  std::optional<Log> metrics_;
  /// Only a job that evaluates has it.
  std::optional<EvalLog> evals_;
  std::optional<StatusFile> status_;
};

}  // namespace baton::coordinator
