#include "coordinator/run_folder.hpp"

#include <fmt/format.h>
#include <sys/file.h>

#include <chrono>
#include <cmath>

#include "coordinator/core/setup.hpp"

namespace baton::coordinator {
namespace {

namespace fs = std::filesystem;
using protocol::json_string;
using protocol::name_of;

constexpr const char* kMetrics = "metrics.jsonl";

fs::path created(const fs::path& folder) {
  fs::create_directories(folder);
  return folder;
}

}  // namespace

RunFolder::File::File(fs::path path, const char* mode)
    : path_(std::move(path)), stream_(std::fopen(path_.c_str(), mode), std::fclose) {
  if (!stream_) {
    throw std::system_error(errno, std::generic_category(), "cannot open " + path_.string());
  }
}

void RunFolder::File::write(const std::string& text) {
  if (std::fputs(text.c_str(), stream_.get()) < 0 || std::fflush(stream_.get()) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write " + path_.string());
  }
}

bool RunFolder::File::try_lock() {
  // Some cluster file systems have no locks, and a job must still run there.
  return ::flock(::fileno(stream_.get()), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void RunFolder::require_unused(const job::LoadedJob& loaded) {
  std::error_code absent;
  const bool has_steps = fs::file_size(loaded.job.run_dir / kMetrics, absent) > 0 && !absent;
  if (has_steps || fs::exists(core::final_model_folder(loaded.job), absent) ||
      fs::exists(core::quantized_model_folder(loaded.job), absent)) {
    throw loaded.origins.blame("run_dir",
                               fmt::format("{} holds an earlier run's steps or a model, and resuming is "
                                           "not supported yet. Add run_dir=ANOTHER_FOLDER",
                                           loaded.job.run_dir.string()));
  }
}

RunFolder::RunFolder(const job::LoadedJob& loaded) try
    : events_(created(loaded.job.run_dir) / "events.jsonl", "ae"),
      metrics_(loaded.job.run_dir / kMetrics, "ae") {
  if (!events_.try_lock()) {
    throw loaded.origins.blame(
        "run_dir",
        fmt::format("another job is running in {}. Add run_dir=ANOTHER_FOLDER", loaded.job.run_dir.string()));
  }
  require_unused(loaded);
  File(loaded.job.run_dir / "run.json", "we").write(fmt::format("{{\"format\": {}}}\n", kFormat));
  File(loaded.job.run_dir / "resolved.yaml", "we").write(loaded.yaml);
} catch (const std::system_error& error) {
  throw loaded.origins.blame("run_dir",
                             fmt::format("{}. Choose a folder that you can write to", error.what()));
}

void RunFolder::write(const core::PhaseRecord& record) {
  const auto& [version, phase, status, seconds] = record.phase;
  write_event("phase",
              fmt::format(R"("engine": {}, "worker": {}, "version": {}, "phase": "{}", )"
                          R"("status": "{}", "seconds": {:.6f})",
                          record.engine, record.worker, version, name_of(phase), name_of(status), seconds));
}

void RunFolder::write(const core::UpdateRecord& record) {
  using protocol::Traffic;
  const protocol::Updated& updated = record.updated;
  const auto counted = [&](std::uint64_t Traffic::* bytes) {
    return updated.traffic ? fmt::to_string(*updated.traffic.*bytes) : "null";
  };
  write_event(
      "update",
      fmt::format(R"("engine": {}, "worker": {}, "version": {}, "digest": {}, "read_bytes": {}, )"
                  R"("experts_read_bytes": {}, "expert_payload_bytes": {}, "expert_scale_bytes": {})",
                  record.engine, record.worker, record.version,
                  updated.digest ? fmt::format(R"("{:016x}")", *updated.digest) : "null",
                  counted(&Traffic::read), counted(&Traffic::experts_read),
                  counted(&Traffic::expert_payload_written), counted(&Traffic::expert_scales_written)));
}

void RunFolder::write(const protocol::Fault& fault) {
  write_event("fault", fmt::format(R"("at": "{}", "action": "{}", "worker": {}, "version": {})",
                                   name_of(fault.at), name_of(fault.action), fault.worker, fault.version));
}

void RunFolder::write(const core::StepRecord& record) {
  write_event("step",
              fmt::format(R"("step": {}, "prompts": [{}], "versions": [{}, {}])", record.step,
                          fmt::join(record.rows, ", "), record.oldest_version, record.newest_version));
  std::string row = fmt::format(R"({{"step": {})", record.step);
  for (const auto& [name, value] : record.metrics) {
    row += fmt::format(", {}: {}", json_string(name),
                       value && std::isfinite(*value) ? fmt::to_string(*value) : "null");
  }
  metrics_.write(row + "}\n");
}

void RunFolder::write(const core::Alarm& alarm) {
  write_event("alarm", fmt::format(R"("step": {}, "kind": "{}", "message": {})", alarm.step, alarm.kind,
                                   json_string(alarm.message)));
}

void RunFolder::write(const core::End& end) {
  write_event("end", end.failure
                         ? fmt::format(R"("status": "failed", "message": {})", json_string(*end.failure))
                         : R"("status": "ok")");
}

void RunFolder::write_event(std::string_view event, const std::string& fields) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  events_.write(fmt::format("{{\"t\": {:.6f}, \"event\": \"{}\", {}}}\n", now.count(), event, fields));
}

}  // namespace baton::coordinator
