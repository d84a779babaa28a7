#include "coordinator/run/same_job.hpp"

#include <algorithm>

#include "coordinator/run/layout.hpp"

namespace baton::coordinator {
namespace {

std::optional<std::string> digest_of(const std::vector<protocol::Input>& inputs, const std::string& key) {
  const auto found = std::ranges::find(inputs, key, &protocol::Input::key);
  return found == inputs.end() ? std::nullopt : std::optional(found->digest);
}

bool may_have_moved(const job::Change& path, const EarlierRun& earlier,
                    const std::vector<protocol::Input>* inputs) {
  if (earlier.is_format_one) {
    // It has no digests. An unfinished one starts again, and so keeps nothing of the old files.
    return !earlier.journal.is_done();
  }
  return digest_of(earlier.journal.inputs, path.key) && (inputs == nullptr || digest_of(*inputs, path.key));
}

}  // namespace

Differences compare_jobs(const EarlierRun& earlier, const job::LoadedJob& loaded,
                         const std::vector<protocol::Input>* inputs) {
  const Journal& journal = earlier.journal;
  const std::string folder = loaded.job.run_dir;
  Differences differences;
  const auto refuse = [&](std::string_view key, const std::string& problem, std::string_view advice) {
    differences.refusals.emplace_back(
        loaded.origins.blame(key, fmt::format("{}. {}, or add run_dir=ANOTHER_FOLDER", problem, advice))
            .what());
  };

  const auto changes = job::changes_between(journal.job, loaded.yaml);
  if (!changes) {
    refuse("run_dir", fmt::format("the {} of the run in {} is missing or damaged", kResolvedFile, folder),
           "Restore it");
    return differences;
  }
  const int steps = loaded.job.schedule.steps;
  const int reached = journal.is_done() ? journal.steps : journal.checkpoint_step();
  for (const job::Change& change : *changes) {
    if (change.on_resume == job::OnResume::honoured && steps == reached &&
        job::shapes_the_model(change.key)) {
      refuse(
          change.key,
          fmt::format("is {}, but the run in {} was trained with {}, and has no step left that would use it",
                      change.now, folder, change.before),
          "Change it back");
    } else if (change.on_resume == job::OnResume::honoured) {
      differences.honoured.push_back(change);
    } else if (change.on_resume == job::OnResume::refused || !may_have_moved(change, earlier, inputs)) {
      refuse(change.key,
             fmt::format("is {}, but the run in {} has {}, and a resume cannot honour the change", change.now,
                         folder, change.before),
             "Change it back");
    }
  }
  for (const protocol::Input& before : journal.inputs) {
    const auto now = inputs != nullptr ? digest_of(*inputs, before.key) : std::nullopt;
    if (!now || now == before.digest) {
      continue;
    }
    if (job::may_change(before.key)) {
      differences.honoured.push_back(
          {before.key, "content with the digest " + before.digest, *now, job::OnResume::honoured});
    } else {
      refuse(before.key,
             fmt::format("its content has changed: the digest is {}, but the run in {} has {}", *now, folder,
                         before.digest),
             "Use the same content");
    }
  }

  if (steps < reached) {
    refuse("schedule.steps",
           fmt::format("is {}, but the run in {} has reached step {}", steps, folder, reached),
           fmt::format("Give at least {}", reached));
  } else if (steps > reached && earlier.is_format_one && journal.is_done()) {
    refuse(
        "schedule.steps",
        fmt::format("is {}, but the run in {} ended at step {}, and format 1 has no checkpoint to go on from",
                    steps, folder, reached),
        "Change it back");
  }
  return differences;
}

}  // namespace baton::coordinator
