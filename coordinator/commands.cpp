#include "coordinator/commands.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <unistd.h>

#include "coordinator/job/json_schema.hpp"
#include "coordinator/plan_report.hpp"
#include "coordinator/recorder.hpp"
#include "coordinator/shell.hpp"
#include "coordinator/starter.hpp"
#include "coordinator/status.hpp"
#include "coordinator/watcher.hpp"
#include "process/programs.hpp"
#include "process/python.hpp"
#include "protocol/network.hpp"

namespace baton::coordinator {
namespace {

void print_changes(const RunFolder& folder) {
  for (const job::Change& change : folder.changes()) {
    fmt::print("{} was {}, and is now {}\n", change.key, change.before, change.now);
  }
}

std::optional<cluster::Allocation> allocation_for(const job::LoadedJob& loaded) {
  return loaded.job.cluster.launcher == job::Launcher::slurm ? cluster::slurm_allocation() : std::nullopt;
}

bool lacks_allocation(const job::LoadedJob& loaded) {
  return loaded.job.cluster.launcher == job::Launcher::slurm && !cluster::slurm_allocation();
}

std::string describe_hosts(const job::LoadedJob& loaded, const core::Placement& placement) {
  std::vector<std::string> hosts;
  for (const cluster::Node& node : allocation_for(loaded).value_or(cluster::Allocation{}).nodes) {
    hosts.push_back(node.name);
  }
  if (loaded.job.cluster.launcher == job::Launcher::local) {
    hosts.emplace_back("this one");
  }
  if (loaded.job.cluster.launcher == job::Launcher::external || placement.spare_devices > 0) {
    hosts.push_back(fmt::format("those that run `baton-worker --join {}`", loaded.job.run_dir.string()));
  }
  return fmt::format(
      "hosts: {}. Weights cross by {}",
      lacks_allocation(loaded) ? "not checked outside an allocation" : fmt::to_string(fmt::join(hosts, ", ")),
      placement.streams ? "stream" : "NCCL");
}

core::Setup prepare(Shell& shell, const job::LoadedJob& loaded) {
  core::Setup setup = shell.prepare(loaded);
  if (loaded.job.cluster.is_networked()) {
    setup.summary.push_back(describe_hosts(loaded, setup.placement));
  }
  return setup;
}

}  // namespace

std::optional<job::Allotment> ask_slurm() {
  const auto& allocation = cluster::slurm_allocation();
  if (!allocation) {
    return std::nullopt;
  }
  return job::Allotment{static_cast<int>(allocation->nodes.size()),
                        static_cast<int>(allocation->least().gpu_memory.size())};
}

void describe_node() { fmt::print("{}\n", cluster::describe_node()); }

void check(const job::LoadedJob& loaded) {
  Watcher watcher(loaded);
  watcher.check();
  Shell shell(allocation_for(loaded));
  const core::Setup setup = prepare(shell, loaded);
  fmt::print("{}\n", loaded.yaml);
  for (const std::string& line : setup.summary) {
    fmt::print("# {}\n", line);
  }
}

void run(const job::LoadedJob& loaded) {
  if (lacks_allocation(loaded)) {
    throw loaded.origins.blame("cluster.launcher",
                               fmt::format("slurm needs an allocation, and there is none on {}: SLURM_JOB_ID "
                                           "is not set. Use sbatch or salloc",
                                           protocol::this_host()));
  }
  RunFolder folder(loaded);
  Watcher watcher(loaded);
  std::optional<Shell> shell(std::in_place, allocation_for(loaded));
  shell->listen(loaded);
  const core::Setup setup = prepare(*shell, loaded);
  folder.accept(setup.inputs);
  print_changes(folder);
  if (folder.is_done()) {
    fmt::print("done already, at step {}, so nothing was run: {}\n", loaded.job.schedule.steps,
               where_the_model_is(loaded.job));
    return;
  }
  const std::vector<std::string> dashboards = watcher.open();
  print_lines(folder.begin());
  print_lines(setup.summary);
  print_lines(dashboards);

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

void report(Report kind, const std::filesystem::path& run_dir, const std::filesystem::path& output) {
  const bool is_page = kind == Report::page;
  std::vector<std::string> command = process::python_module(process::own_python(), "baton._report");
  command.insert(command.end(), {is_page ? "report" : "trace", run_dir,
                                 output.empty() ? run_dir / (is_page ? "report.html" : "trace.json") : output,
                                 status_summary(run_dir)});
  ::execv(command.front().c_str(), process::argv_of(command).data());
  throw process::cannot_start(command.front(), errno);
}

void init(const std::filesystem::path& folder) {
  write_starter(folder);
  fmt::print("wrote a job with its model, data and reward. Next: baton run {}\n",
             (folder / "job.yaml").lexically_normal().string());
}

void print_schema() { fmt::print("{}", job::json_schema()); }

void plan(const job::LoadedJob& loaded, bool as_json) {
  const core::Plan plan = Shell().plan(loaded);
  fmt::print("{}\n", as_json ? plan_json(plan, loaded.job) : plan_text(plan, loaded.job));
}

}  // namespace baton::coordinator
