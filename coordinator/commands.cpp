#include "coordinator/commands.hpp"

#include <fmt/core.h>

#include "coordinator/plan_report.hpp"
#include "coordinator/recorder.hpp"
#include "coordinator/shell.hpp"
#include "coordinator/status.hpp"

namespace baton::coordinator {
namespace {

void print_changes(const RunFolder& folder) {
  for (const job::Change& change : folder.changes()) {
    fmt::print("{} was {}, and is now {}\n", change.key, change.before, change.now);
  }
}

}  // namespace

void check(const job::LoadedJob& loaded) {
  const core::Setup setup = Shell().prepare(loaded);
  fmt::print("{}\n", loaded.yaml);
  for (const std::string& line : setup.summary) {
    fmt::print("# {}\n", line);
  }
}

void run(const job::LoadedJob& loaded) {
  RunFolder folder(loaded);
  std::optional<Shell> shell(std::in_place);
  const core::Setup setup = shell->prepare(loaded);
  folder.accept(setup.inputs);
  print_changes(folder);
  if (folder.is_done()) {
    fmt::print("done already, at step {}, so nothing was run: {}\n", loaded.job.schedule.steps,
               where_the_model_is(loaded.job));
    return;
  }
  print_lines(folder.begin());
  print_lines(setup.summary);

  Recorder recorder(folder, setup);
  // A copy, since the folder's own changes as the job runs.
  const core::History history = folder.history();
  try {
    shell->run(setup, history,
               {.record = [&](const core::Record& record) { std::visit(recorder, record); },
                .snapshot = [&](const core::Snapshot& snapshot) { folder.show(snapshot); }});
  } catch (const std::exception& error) {
    recorder(core::End{.failure = error.what()});
  }
  // No process may still write to the folder when it is tidied.
  shell.reset();
  recorder.conclude();
}

void status(const std::filesystem::path& run_dir, bool as_json) {
  fmt::print("{}\n", status_report(run_dir, as_json));
}

void plan(const job::LoadedJob& loaded, bool as_json) {
  const core::Plan plan = Shell().plan(loaded);
  fmt::print("{}\n", as_json ? plan_json(plan, loaded.job) : plan_text(plan, loaded.job));
}

}  // namespace baton::coordinator
