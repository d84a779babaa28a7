#include "coordinator/commands.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "coordinator/plan_report.hpp"
#include "coordinator/progress.hpp"
#include "coordinator/run_folder.hpp"
#include "coordinator/shell.hpp"

namespace baton::coordinator {
namespace {

/// Writes the core's records to the run folder and the terminal.
class Recorder {
 public:
  Recorder(const job::LoadedJob& loaded, const core::Setup& setup)
      : folder_(loaded), progress_(loaded.job.schedule.steps), models_{core::final_model_folder(loaded.job)} {
    if (setup.quantizes) {
      models_.push_back(core::quantized_model_folder(loaded.job));
    }
  }

  void operator()(const core::PhaseRecord& record) { folder_.write(record); }
  void operator()(const core::UpdateRecord& record) { folder_.write(record); }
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
    for (const std::filesystem::path& model : models_) {
      if (!end.failure && !std::filesystem::exists(model / "config.json")) {
        end.failure = fmt::format("trainer 0 left without saving a model in {}", model.string());
      }
    }
    progress_.interrupt();
    folder_.write(end);
    if (end.failure) {
      throw std::runtime_error(*end.failure);
    }
    fmt::print("done: the trained model is in {}{}\n", models_.front().string(),
               models_.size() > 1 ? ", and quantized in " + models_.back().string() : "");
  }

  void operator()(const auto& /*record*/) {}

 private:
  RunFolder folder_;
  Progress progress_;
  /// The trained model, and then any quantized form of it.
  std::vector<std::filesystem::path> models_;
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
  Recorder recorder(loaded, setup);
  for (const std::string& line : setup.summary) {
    fmt::print("{}\n", line);
  }
  std::fflush(stdout);
  shell.run(setup, {}, {[&](const core::Record& record) { std::visit(recorder, record); }});
}

void plan(const job::LoadedJob& loaded, bool as_json) {
  const core::Plan plan = Shell().plan(loaded);
  fmt::print("{}\n", as_json ? plan_json(plan, loaded.job) : plan_text(plan, loaded.job));
}

}  // namespace baton::coordinator
