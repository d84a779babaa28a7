#include "coordinator/recorder.hpp"

#include <fmt/core.h>
#include <spdlog/spdlog.h>

#include "coordinator/run/models.hpp"

namespace baton::coordinator {
namespace {

using protocol::name_of;

std::string remedy_of(const core::RecoveryRecord& record) {
  switch (record.remedy) {
    case core::Remedy::retry:
      return fmt::format("sending version {} to {} again", record.version, name_of(record.peer));
    case core::Remedy::restart:
      return "restarting " + name_of(record.peer);
    case core::Remedy::retire:
      return "retiring " + name_of(record.peer);
    case core::Remedy::roll_back:
      return fmt::format("rolling back to version {}", record.version);
  }
  return "recovering";
}

}  // namespace

Recorder::Recorder(RunFolder& folder, const core::Setup& setup)
    : folder_(folder),
      job_(setup.job),
      progress_(job_.schedule.steps),
      models_{core::final_model_folder(job_)} {
  if (setup.quantizes) {
    models_.push_back(core::quantized_model_folder(job_));
  }
}

void Recorder::operator()(const core::RecoveryRecord& record) {
  folder_.log_recovery(record);
  warn(describe(record));
}

void Recorder::operator()(const core::UnfiredFault& unfired) {
  folder_.log(unfired);
  warn(describe(unfired));
}

std::string describe(const core::RecoveryRecord& record) {
  return fmt::format("{}: {}", remedy_of(record), record.reason);
}

std::string describe(const core::UnfiredFault& unfired) {
  const protocol::Fault& fault = unfired.fault;
  const bool on_device = fault.victim() != protocol::PeerRole::task;
  return fmt::format("a fault never fired: {{at: {}, role: {}{}, version: {}, action: {}}}",
                     name_of(fault.at), name_of(fault.victim()),
                     on_device ? fmt::format(", worker: {}", fault.worker) : "", fault.version,
                     name_of(fault.action));
}

void Recorder::operator()(const core::StepRecord& record) {
  folder_.log_step(record);
  progress_.show(record);
}

void Recorder::operator()(const core::EvalRecord& record) {
  folder_.log_eval(record);
  progress_.show(record);
}

void Recorder::operator()(const core::Alarm& alarm) {
  folder_.log(alarm);
  if (alarms_shown_.insert(alarm.kind).second) {
    warn(fmt::format("step {}: {} Later alarms are in events.jsonl.", alarm.step, alarm.message));
  }
}

void Recorder::conclude() {
  progress_.interrupt();
  if (end_.signal && !end_.failure) {
    end_.failure = "stopped by " + *end_.signal;
  }
  for (const std::filesystem::path& model : models_) {
    if (!end_.failure && !holds_model(model)) {
      end_.failure = fmt::format("trainer 0 left without saving a model in {}", model.string());
    }
  }
  record_end();
  if (!end_.failure) {
    fmt::print("done: {}\n", where_the_model_is(job_));
    return;
  }
  if (end_.bad_input) {
    throw job::BadInput(*end_.failure);
  }
  if (const auto& checkpoint = folder_.history().checkpoint) {
    warn(fmt::format("step {} is saved, and the same command resumes from it", checkpoint->version));
  } else if (end_.signal) {
    warn("no step is saved, so the same command starts again from version 0");
  }
  throw std::runtime_error(*end_.failure);
}

void Recorder::record_end() try { folder_.end(end_); } catch (const std::exception& error) {
  // The first failure is the cause, and often of this one too, as with a full disk.
  if (!end_.failure) {
    end_.failure = error.what();
    record_end();
  }
}

void Recorder::warn(const std::string& message) {
  progress_.interrupt();
  spdlog::warn("{}", message);
}

void print_lines(const std::vector<std::string>& lines) {
  for (const std::string& line : lines) {
    fmt::print("{}\n", line);
  }
  std::fflush(stdout);
}

std::string where_the_model_is(const job::Job& job) {
  const auto quantized = core::quantized_model_folder(job);
  return fmt::format("the trained model is in {}{}", core::final_model_folder(job).string(),
                     holds_model(quantized) ? ", and quantized in " + quantized.string() : "");
}

}  // namespace baton::coordinator
