#include "coordinator/commands.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "coordinator/progress.hpp"
#include "coordinator/run_folder.hpp"
#include "coordinator/shell.hpp"

namespace baton::coordinator {
namespace {

/// Writes the core's records to the run folder and the terminal.
class Recorder {
 public:
  explicit Recorder(const job::LoadedJob& loaded)
      : folder_(loaded), progress_(loaded.job.schedule.steps), model_(core::final_model_folder(loaded.job)) {}

  void operator()(const core::PhaseRecord& record) { folder_.write(record); }
  void operator()(const protocol::Fault& fault) { folder_.write(fault); }

  void operator()(const core::StepRecord& record) {
    folder_.write(record);
    progress_.show(record);
  }

  void operator()(const core::Alarm& alarm) {
    folder_.write(alarm);
    if (alarms_shown_.insert(alarm.kind).second) {
      progress_.interrupt();
      spdlog::warn("step {}: {} Later alarms are in events.jsonl.", alarm.step, alarm.message);
    }
  }

  void operator()(core::End end) {
    if (!end.failure && !std::filesystem::exists(model_ / "config.json")) {
      end.failure = fmt::format("trainer 0 left without saving a model in {}", model_.string());
    }
    progress_.interrupt();
    folder_.write(end);
    if (end.failure) {
      throw std::runtime_error(*end.failure);
    }
    fmt::print("done: the trained model is in {}\n", model_.string());
  }

  void operator()(const core::LaunchWorker& /*launch*/) {}
  void operator()(const core::Send& /*send*/) {}

 private:
  RunFolder folder_;
  Progress progress_;
  std::filesystem::path model_;
  std::set<std::string> alarms_shown_;
};

}  // namespace

void check(const job::LoadedJob& loaded) {
  const core::Setup setup = Shell().prepare(loaded);
  fmt::print("{}\n", loaded.yaml);
  for (const std::string& line : setup.summary) {
    fmt::print("# {}\n", line);
  }
}

void run(const job::LoadedJob& loaded) {
  RunFolder::require_unused(loaded);
  Shell shell;
  const core::Setup setup = shell.prepare(loaded);
  Recorder recorder(loaded);
  for (const std::string& line : setup.summary) {
    fmt::print("{}\n", line);
  }
  std::fflush(stdout);
  shell.run(setup, [&](const core::Effect& effect) { std::visit(recorder, effect); });
}

}  // namespace baton::coordinator
