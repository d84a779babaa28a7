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
  for (int device = 0; device < setup.placement.devices; ++device) {
    if (job_.cluster.launcher != job::Launcher::external && !setup.placement.is_spare(device)) {
      expected_devices_.insert(device);
    }
  }
}

void Recorder::operator()(const core::RecoveryRecord& record) {
  folder_.log_recovery(record);
  warn(describe(record));
}

void Recorder::operator()(const core::DeviceRecord& record) {
  folder_.log(record);
  switch (record.change) {
    case core::DeviceChange::joined:
      if (expected_devices_.erase(record.device) == 0) {
        say(fmt::format("device {} has joined", record.device));
      }
      return;
    case core::DeviceChange::left:
      return say(fmt::format("device {} has left", record.device));
    case core::DeviceChange::cut_off:
      return warn(fmt::format("device {} is cut off", record.device));
    case core::DeviceChange::given_up:
      return warn(fmt::format("device {} has not come back within cluster.startup_timeout", record.device));
  }
}

void Recorder::operator()(const core::CatchUpRecord& record) {
  folder_.log(record);
  say(record.failure ? fmt::format("engine {} waits for the next update, as it missed version {}: {}",
                                   record.engine, record.version, *record.failure)
                     : fmt::format("engine {} has caught up with version {}", record.engine, record.version));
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

void Recorder::say(const std::string& line) {
  progress_.interrupt();
  print_lines({line});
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
