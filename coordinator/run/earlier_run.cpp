#include "coordinator/run/earlier_run.hpp"

#include <boost/json/parse.hpp>

#include "coordinator/core/setup.hpp"
#include "coordinator/run/checkpoints.hpp"
#include "coordinator/run/layout.hpp"
#include "coordinator/run/lock.hpp"
#include "coordinator/run/log.hpp"
#include "coordinator/run/log_summary.hpp"
#include "coordinator/run/models.hpp"

namespace baton::coordinator {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

constexpr std::string_view kRestoreOrMove =
    "Nothing was changed. Restore the folder from a copy, or add run_dir=ANOTHER_FOLDER to start again";

bool has_logged_a_step(const fs::path& run_dir) {
  bool found = false;
  read_backwards(run_dir / kMetricsFile, [&](std::string_view) { return !(found = true); });
  return found;
}

[[noreturn]] void refuse_as_foreign(const job::Job& job) {
  throw BadFolder(
      "{} holds steps, a checkpoint or a model, but no run that can be resumed. Add run_dir=ANOTHER_FOLDER",
      job.run_dir.string());
}

EarlierRun read_format_one(const job::Job& job) {
  require_no_job_of_format_one(job.run_dir);
  const LogSummary log = summarize_log(job.run_dir);
  EarlierRun earlier{.journal = {read_text(job.run_dir / kResolvedFile).value_or(""), log.step},
                     .is_format_one = true,
                     .has_steps = log.step > 0 || has_logged_a_step(job.run_dir)};
  if (log.end && !log.end->failure) {
    earlier.journal.model_files = {core::final_model_folder(job).filename() / "config.json"};
  }
  return earlier;
}

EarlierRun read_format_two(const job::Job& job) try {
  const fs::path file = job.run_dir / kJournalFile;
  if (!fs::exists(file)) {
    throw BadFolder("{} is missing", file.string());
  }
  const Journal journal = read_journal(job.run_dir);
  if (const int logged = summarize_log(job.run_dir).checkpoint; logged > journal.checkpoint_step()) {
    throw BadFolder("{} is older than {}, which has a checkpoint of step {}", file.string(), kEventsFile,
                    logged);
  }
  return {.journal = journal,
          .has_steps = journal.history.checkpoint || journal.is_done() || has_logged_a_step(job.run_dir)};
} catch (const BadFolder& problem) {
  throw BadFolder("{}. {}", problem.what(), kRestoreOrMove);
}

}  // namespace

std::optional<int> format_of(const fs::path& run_dir) {
  const auto text = read_text(run_dir / kFormatFile);
  if (!text) {
    return std::nullopt;
  }
  boost::system::error_code error;
  const json::value document = json::parse(*text, error);
  const json::value* const format = document.find_pointer("/format", error);
  if (format == nullptr || !format->is_int64() || format->get_int64() < 1) {
    throw BadFolder("{} is damaged: it does not give the folder's format", (run_dir / kFormatFile).string());
  }
  if (format->get_int64() > kRunFormat) {
    throw BadFolder("{} is of format {}, and this baton reads formats up to {}. Use a newer baton",
                    run_dir.string(), format->get_int64(), kRunFormat);
  }
  return static_cast<int>(format->get_int64());
}

std::optional<EarlierRun> find_earlier_run(const job::Job& job) {
  const std::optional<int> format = format_of(job.run_dir);
  std::optional<EarlierRun> earlier;
  // A run writes its journal before its run.json, and so may have been killed between the two.
  if (format == kRunFormat || (!format && fs::exists(job.run_dir / kJournalFile))) {
    earlier = read_format_two(job);
  } else if (!checkpoint_folders(job).empty() || (!format && has_logged_a_step(job.run_dir))) {
    refuse_as_foreign(job);
  } else if (format) {
    earlier = read_format_one(job);
  }
  if (!(earlier && earlier->has_steps) && !saved_models(job).empty()) {
    refuse_as_foreign(job);
  }
  return earlier;
}

void load_checkpoint(const job::Job& job, Journal& journal) try {
  auto& checkpoint = journal.history.checkpoint;
  if (!checkpoint) {
    return;
  }
  if (const auto damage = damage_to(job, *checkpoint)) {
    throw BadFolder("{}", *damage);
  }
  if (journal.carried) {
    checkpoint->carried =
        read_carried(core::checkpoint_folder(job, checkpoint->version) / kCarriedFile, *journal.carried);
  }
} catch (const BadFolder& damage) {
  throw BadFolder("the checkpoint of step {} is damaged: {}. {}", journal.checkpoint_step(), damage.what(),
                  kRestoreOrMove);
}

}  // namespace baton::coordinator
