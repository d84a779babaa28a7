#include "coordinator/status.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "coordinator/core/setup.hpp"
#include "coordinator/run/earlier_run.hpp"
#include "coordinator/run/layout.hpp"
#include "coordinator/run/lock.hpp"
#include "coordinator/run/log_summary.hpp"
#include "coordinator/run/models.hpp"
#include "coordinator/run/rows.hpp"
#include "coordinator/run/service_folder.hpp"
#include "coordinator/run/status_file.hpp"
#include "coordinator/table.hpp"

namespace baton::coordinator {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;

/// A coordinator that is well writes its status every second.
constexpr double kSilenceWorthTelling = 10;

/// Copies what the coordinator last wrote. Only a running job has open gates, or waits for anyone.
void add_snapshot(json::object& report, const fs::path& run_dir, bool running) {
  boost::system::error_code unreadable;
  json::value status = json::parse(read_text(run_dir / kStatusFile).value_or(""), unreadable);
  if (unreadable) {
    return;
  }
  for (const std::string_view key : {"host", "pid", "stage", "version", "workers"}) {
    report[key] = status.at(key);
  }
  if (report["state"] == "killed" && !status.at("running").as_bool()) {
    report["state"] = "failed";
    report["message"] = fmt::format("it could not write its end to {}", kEventsFile);
  }
  if (!running) {
    for (json::value& worker : report["workers"].as_array()) {
      worker.at("gate_open") = false;
    }
    return;
  }
  const double age = std::max(0.0, seconds_since_1970() - status.at("t").to_number<double>());
  for (json::value& wait : status.at("waits").as_array()) {
    wait.at("waited_s") = wait.at("waited_s").to_number<double>() + age;
  }
  report["waits"] = status.at("waits");
  if (age > kSilenceWorthTelling) {
    report["message"] = fmt::format("the coordinator last reported {:.0f}s ago", age);
  }
}

void add_ending(json::object& report, const fs::path& run_dir, const std::optional<core::End>& end,
                std::optional<int> format) {
  if (!format && !holds_service(run_dir)) {
    report["state"] = "unfinished";
    report["message"] = "its inputs are being checked on another host, or it was killed before it began";
  } else if (!end && format == 1) {
    report["state"] = "unfinished";
    report["message"] = "format 1 does not tell a running job from a killed one";
  } else if (!end) {
    report["state"] = "killed";
  } else if (end->failure) {
    report["state"] = end->signal ? "stopped" : "failed";
    report["message"] = *end->failure;
  } else {
    report["state"] = "done";
    if (format && !holds_model(core::final_model_folder({.run_dir = run_dir}))) {
      report["message"] = "its model is missing";
    }
  }
}

json::object gather(const fs::path& run_dir) {
  if (!fs::is_directory(run_dir)) {
    throw BadFolder("{} is not a folder. Give a job's run_dir", run_dir.string());
  }
  const Holder holder = holder_of(run_dir);
  const std::optional<int> format = format_of(run_dir);
  if (!format && !fs::exists(run_dir / kLockFile)) {
    throw BadFolder("{} has no {}, so it is not a run folder. Give a job's run_dir", run_dir.string(),
                    kFormatFile);
  }
  const bool running = holder != Holder::nobody || runs_unseen(run_dir);
  const LogSummary log = summarize_log(run_dir);
  json::object report{{"state", "running"},
                      {"message", nullptr},
                      {"step", log.step},
                      {"checkpoint", log.checkpoint > 0 ? json::value(log.checkpoint) : json::value()},
                      {"host", nullptr},
                      {"pid", nullptr},
                      {"stage", nullptr},
                      {"version", nullptr},
                      {"workers", json::array()},
                      {"waits", json::array()}};
  if (holds_service(run_dir)) {
    report["step"] = nullptr;
  }
  if (holder == Holder::preparing) {
    report["stage"] = "preparing";
    return report;
  }
  if (!running || log.end) {
    add_ending(report, run_dir, log.end, format);
  }
  add_snapshot(report, run_dir, running && !log.end);
  return report;
}

std::string cell(const json::value& value) {
  if (value.is_null()) {
    return "-";
  }
  return value.is_string() ? std::string(value.get_string()) : json::serialize(value);
}

std::string workers_table(const json::array& workers, bool running) {
  std::vector<Row> rows{
      {"worker", "engine", "trainer", running ? "phase" : "last phase", "version", "gate", "restarts"}};
  for (const json::value& worker : workers) {
    const char* const gate = worker.at("gate_open").as_bool() ? "open" : "shut";
    rows.push_back({cell(worker.at("worker")), cell(worker.at("engine")), cell(worker.at("trainer")),
                    cell(worker.at("phase")), cell(worker.at("version")),
                    worker.at("engine").is_null() ? "-" : gate, cell(worker.at("restarts"))});
  }
  return format_table(rows, ">>><><>");
}

std::string describe_wait(const json::value& wait) {
  const std::string peer =
      wait.at("role") == "task" ? "the task process" : cell(wait.at("role")) + ' ' + cell(wait.at("index"));
  return fmt::format("waiting for {} {}: {:.1f}s of {:.10g}s ({})", peer, cell(wait.at("purpose")),
                     wait.at("waited_s").to_number<double>(), wait.at("limit_s").to_number<double>(),
                     cell(wait.at("limit_key")));
}

std::string to_text(const json::object& report) {
  const auto field = [&](std::string_view key) { return cell(report.at(key)); };
  const auto has = [&](std::string_view key) { return !report.at(key).is_null(); };
  const bool running = report.at("state") == "running";
  std::string text = field("state");
  if (running && has("host")) {
    text += fmt::format(" on {} (pid {})", field("host"), field("pid"));
  }
  if (has("message")) {
    text += ": " + field("message");
  }
  text += !has("step") ? "\nbaton serve, which has no steps"
                       : fmt::format("\nstep {}, {}", field("step"),
                                     has("checkpoint") ? "last checkpoint at step " + field("checkpoint")
                                                       : "no checkpoint");
  if (running && has("stage")) {
    text +=
        fmt::format("\nstage {}{}", field("stage"), has("version") ? " of version " + field("version") : "");
  }
  if (const json::array& workers = report.at("workers").as_array(); !workers.empty()) {
    text += "\n\n" + workers_table(workers, running);
  }
  std::string_view gap = "\n\n";
  for (const json::value& wait : report.at("waits").as_array()) {
    text.append(std::exchange(gap, "\n")).append(describe_wait(wait));
  }
  return text;
}

/// Short enough for a command line, whatever the size of the job.
std::string to_summary(json::object report) {
  constexpr std::size_t kMostWaits = 8;
  report.erase("workers");
  json::array& waits = report["waits"].as_array();
  waits.resize(std::min(waits.size(), kMostWaits));
  return json::serialize(report);
}

template <class Writer>
std::string write_status(const fs::path& run_dir, const Writer& write) try {
  return write(gather(run_dir));
} catch (const BadFolder& problem) {
  throw job::BadInput(problem.what());
} catch (const std::system_error& error) {
  throw job::BadInput(error.what());
} catch (const std::exception&) {
  throw job::BadInput((run_dir / kStatusFile).string() + " is damaged. Remove it");
}

}  // namespace

std::string status_report(const fs::path& run_dir, bool as_json) {
  return write_status(run_dir, [&](const json::object& report) {
    return as_json ? json::serialize(report) : to_text(report);
  });
}

std::string status_summary(const fs::path& run_dir) { return write_status(run_dir, to_summary); }

}  // namespace baton::coordinator
