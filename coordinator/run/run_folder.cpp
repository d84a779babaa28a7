#include "coordinator/run/run_folder.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "coordinator/core/setup.hpp"
#include "coordinator/run/checkpoints.hpp"
#include "coordinator/run/layout.hpp"
#include "coordinator/run/models.hpp"
#include "coordinator/run/samples.hpp"
#include "coordinator/run/service_folder.hpp"

namespace baton::coordinator {

namespace fs = std::filesystem;

void blaming_run_dir(const job::LoadedJob& loaded, const std::function<void()>& work) {
  try {
    work();
  } catch (const BadFolder& problem) {
    throw loaded.origins.blame("run_dir", problem.what());
  } catch (const std::system_error& error) {
    throw loaded.origins.blame(
        "run_dir", fmt::format("{}. The run folder must be writable, with room to spare", error.what()));
  }
}

RunFolder::RunFolder(const job::LoadedJob& loaded)
    : loaded_(loaded), journal_{loaded.yaml, loaded.job.schedule.steps} {
  blaming_run_dir(loaded_, [this] { inspect(); });
}

void RunFolder::inspect() {
  const fs::path& folder = loaded_.job.run_dir;
  lock_.emplace(folder);
  if (runs_unseen(folder)) {
    refuse_as_in_use(folder);
  }
  status_found_ = read_text(folder / kStatusFile);
  if (!loaded_.job.eval.sets.empty() && !may_be_eval_log(folder / kEvalFile)) {
    throw BadFolder(
        "{} is where the results of evaluations go, and holds something else. Move it, or add "
        "run_dir=ANOTHER_FOLDER",
        (folder / kEvalFile).string());
  }
  earlier_ = find_earlier_run(loaded_.job);
  if (!earlier_) {
    return;
  }
  require_same_job(nullptr);
  if (is_done()) {
    return;
  }
  if (earlier_->is_format_one && earlier_->journal.is_done()) {
    throw BadFolder(
        "the run in {} is finished, but its model is missing, and format 1 has no checkpoint to "
        "save it from. Add run_dir=ANOTHER_FOLDER",
        folder.string());
  }
  load_checkpoint(loaded_.job, earlier_->journal);
  journal_.history.checkpoint = earlier_->journal.history.checkpoint;
}

void RunFolder::accept(const std::vector<protocol::Input>& inputs) {
  journal_.inputs = inputs;
  if (earlier_) {
    require_same_job(&inputs);
  }
}

void RunFolder::require_same_job(const std::vector<protocol::Input>* inputs) {
  Differences differences = compare_jobs(*earlier_, loaded_, inputs);
  if (!differences.refusals.empty() && has_steps()) {
    throw job::BadInput(fmt::to_string(fmt::join(differences.refusals, "\n")));
  }
  // Another job, which has not had the faults of this one, may take a folder without steps.
  journal_.history = differences.refusals.empty() ? earlier_->journal.history : core::History();
  journal_.checkpoint_row_at = earlier_->journal.checkpoint_row_at;
  journal_.carried = earlier_->journal.carried;
  if (has_steps()) {
    changes_ = std::move(differences.honoured);
  }
}

bool RunFolder::is_done() const {
  return has_steps() && earlier_->journal.is_done() && earlier_->journal.steps == journal_.steps &&
         std::ranges::all_of(earlier_->journal.model_files,
                             [&](const std::string& file) { return fs::exists(loaded_.job.run_dir / file); });
}

std::vector<std::string> RunFolder::begin() {
  const std::string folder = loaded_.job.run_dir;
  std::vector<std::string> notes;
  if (journal_.history.checkpoint) {
    notes.push_back(
        fmt::format("resuming from the checkpoint of step {} in {}", journal_.checkpoint_step(), folder));
  } else if (has_steps()) {
    notes.push_back(fmt::format("{} has steps but no checkpoint: starting again from version 0", folder));
  }
  blaming_run_dir(loaded_, [&] {
    if (read_text(loaded_.job.run_dir / kStatusFile) != status_found_) {
      // A job whose lock is not visible here has begun while this one was being checked.
      refuse_as_in_use(folder);
    }
    remove_checkpoints_except(loaded_.job, journal_.history.checkpoint);
    drop_outdated_tokens(notes);
    clear_models(notes);
    open();
  });
  return notes;
}

void RunFolder::drop_outdated_tokens(std::vector<std::string>& notes) {
  if (!journal_.carried) {
    return;
  }
  constexpr std::array<std::string_view, 5> kSamplingKeys{"rollout.function", "rollout.max_new_tokens",
                                                          "rollout.max_prompt_tokens", "rollout.temperature",
                                                          "rollout.top_p"};
  journal_.carried->is_outdated |= std::ranges::any_of(
      changes_, [&](const job::Change& change) { return std::ranges::count(kSamplingKeys, change.key) > 0; });
  if (journal_.carried->is_outdated) {
    std::ranges::for_each(journal_.history.checkpoint->carried, drop_tokens);
    notes.emplace_back("the groups that were in flight are sampled anew, as `rollout` has changed since");
  }
}

void RunFolder::clear_models(std::vector<std::string>& notes) const {
  if (!has_steps()) {
    return;
  }
  // Even one that the checkpoint should give again is kept, as the checkpoint has not been read yet.
  for (const fs::path& model : set_models_aside(loaded_.job, earlier_->journal.steps)) {
    notes.push_back(fmt::format("the earlier model is now in {}", model.string()));
  }
}

void RunFolder::open() {
  const fs::path& folder = loaded_.job.run_dir;
  set_service_aside(folder);
  write_journal(folder, journal_);
  replace_file(folder / kFormatFile, fmt::format("{{\"format\": {}}}\n", kRunFormat), Durability::synced);
  replace_file(folder / kResolvedFile, loaded_.yaml, Durability::synced);
  events_.emplace(folder / kEventsFile);
  metrics_.emplace(folder / kMetricsFile);
  if (const fs::path file = folder / kEvalFile;
      !loaded_.job.eval.sets.empty() || (fs::exists(file) && may_be_eval_log(file))) {
    evals_.emplace(file);
  }
  // With no checkpoint, even version 0 may have been another job's.
  retract_from(protocol::Version{journal_.history.checkpoint ? journal_.checkpoint_step() + 1 : 0});
  if (journal_.history.checkpoint && events_->size() == journal_.checkpoint_row_at) {
    log(*journal_.history.checkpoint);
  }
  status_.emplace(folder, lock_->works());
  log(RunBegun{protocol::Version{journal_.checkpoint_step()}, has_steps()});
  lock_->mark_begun();
}

void RunFolder::log_step(const core::StepRecord& record) {
  log(record);
  metrics_->append(metrics_row(record));
}

void RunFolder::log_eval(const core::EvalRecord& record) {
  log(record);
  evals_.value().append(record);
}

void RunFolder::log_recovery(const core::RecoveryRecord& record) {
  log(record);
  if (record.remedy == core::Remedy::roll_back) {
    retract_from(protocol::next(record.version));
  }
}

void RunFolder::retract_from(protocol::Version first) {
  set_samples_aside(loaded_.job.run_dir, first);
  if (evals_) {
    evals_->drop_from(first);
  }
}

void RunFolder::note_fired(const protocol::Fault& fault) {
  Journal next = journal_;
  next.history.fired_faults.push_back(fault);
  save(std::move(next));
  log(fault);
}

void RunFolder::begin_checkpoint(protocol::Version version) {
  if (journal_.history.checkpoint && journal_.history.checkpoint->version == version) {
    throw std::logic_error(
        fmt::format("the checkpoint of step {} is whole, and must not be written again", version));
  }
  make_empty_checkpoint_folder(loaded_.job, version);
}

void RunFolder::commit(const core::Checkpoint& checkpoint) {
  if (const auto damage = damage_to(loaded_.job, checkpoint)) {
    throw std::runtime_error(
        fmt::format("the checkpoint of step {} was not saved: {}", checkpoint.version, *damage));
  }
  Journal next = journal_;
  next.history.checkpoint = checkpoint;
  next.carried.reset();
  if (!checkpoint.carried.empty()) {
    next.carried = write_carried(core::checkpoint_folder(loaded_.job, checkpoint.version) / kCarriedFile,
                                 checkpoint.carried);
  }
  sync_checkpoint_folders(loaded_.job, checkpoint);
  // The steps up to this one will not come again, so their rows must last as long as it does.
  sync_logs();
  next.checkpoint_row_at = events_->size();
  commit_in_doubt_ = true;
  save(std::move(next));
  commit_in_doubt_ = false;
  log(checkpoint);
  remove_checkpoints_except(loaded_.job, checkpoint);
}

void RunFolder::end(const core::End& end) {
  if (!commit_in_doubt_) {
    // On a full disk, this also makes room for the row.
    remove_checkpoints_except(loaded_.job, journal_.history.checkpoint);
  }
  if (end.failure) {
    log(end);
    return;
  }
  Journal next = journal_;
  next.model_files = sync_models(loaded_.job);
  log(end);
  sync_logs();
  save(std::move(next));
}

void RunFolder::sync_logs() const {
  events_->sync();
  metrics_->sync();
  if (evals_) {
    evals_->sync();
  }
}

void RunFolder::save(Journal journal) {
  write_journal(loaded_.job.run_dir, journal);
  journal_ = std::move(journal);
}

}  // namespace baton::coordinator
