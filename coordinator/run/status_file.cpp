#include "coordinator/run/status_file.hpp"

#include <unistd.h>

#include <boost/json/parse.hpp>
#include <boost/json/serialize.hpp>

#include "coordinator/run/files.hpp"
#include "coordinator/run/layout.hpp"
#include "coordinator/run/rows.hpp"
#include "protocol/network.hpp"

namespace baton::coordinator {
namespace {

namespace fs = std::filesystem;
namespace json = boost::json;
using namespace std::chrono_literals;

constexpr auto kHeartbeat = 1s;
constexpr auto kWatchFor = 5 * kHeartbeat;
constexpr auto kWatchEvery = 100ms;
/// Far more than two hosts' clocks differ by.
constexpr double kSurelyDeadAfterSeconds = 900;

template <class Number>
json::value or_null(const std::optional<Number>& number) {
  return number ? json::value(static_cast<int>(*number)) : json::value();
}

json::array workers_of(const core::Snapshot& snapshot) {
  json::array workers;
  for (const core::WorkerSnapshot& worker : snapshot.workers) {
    workers.push_back({{"worker", worker.worker},
                       {"engine", or_null(worker.engine)},
                       {"trainer", or_null(worker.trainer)},
                       {"phase", worker.phase},
                       {"version", or_null(worker.version)},
                       {"gate_open", worker.gate_open},
                       {"restarts", worker.restarts}});
  }
  return workers;
}

json::array waits_of(const core::Snapshot& snapshot) {
  json::array waits;
  for (const core::WaitSnapshot& wait : snapshot.waits) {
    waits.push_back({{"role", protocol::name_of(wait.peer.role)},
                     {"index", wait.peer.index},
                     {"purpose", wait.purpose},
                     {"waited_s", protocol::to_seconds(protocol::Clock::now() - wait.since)},
                     {"limit_s", protocol::to_seconds(wait.limit)},
                     {"limit_key", wait.limit_key}});
  }
  return waits;
}

bool may_run_unseen(const std::string& text) try {
  const json::value status = json::parse(text);
  const bool lock_is_visible =
      status.at("locked").as_bool() && status.at("host").as_string() == protocol::this_host();
  return status.at("running").as_bool() && !lock_is_visible &&
         seconds_since_1970() - status.at("t").to_number<double>() < kSurelyDeadAfterSeconds;
} catch (const std::exception&) {
  // The file is not synced, so a power cut can leave anything in it.
  return false;
}

}  // namespace

StatusFile::StatusFile(const fs::path& run_dir, bool is_locked)
    : file_(run_dir / kStatusFile), is_locked_(is_locked) {
  write(snapshot_, true);
  writer_ = std::jthread([this](const std::stop_token& stop) { keep_writing(stop); });
}

StatusFile::~StatusFile() {
  writer_.request_stop();
  writer_.join();
  write(snapshot_, false);
}

void StatusFile::show(const core::Snapshot& snapshot) {
  const std::scoped_lock lock(mutex_);
  snapshot_ = snapshot;
  is_written_ = false;
  changed_.notify_one();
}

void StatusFile::keep_writing(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, stop, kHeartbeat, [this] { return !is_written_; });
    is_written_ = true;
    const core::Snapshot snapshot = snapshot_;
    lock.unlock();
    write(snapshot, true);
  }
}

void StatusFile::write(const core::Snapshot& snapshot, bool running) const try {
  const json::value status{{"t", seconds_since_1970()},
                           {"host", protocol::this_host()},
                           {"pid", ::getpid()},
                           {"locked", is_locked_},
                           {"running", running},
                           {"stage", snapshot.stage},
                           {"version", format_as(snapshot.version)},
                           {"workers", workers_of(snapshot)},
                           {"waits", waits_of(snapshot)}};
  replace_file(file_, json::serialize(status) + '\n', Durability::cached);
} catch (const std::exception&) {
  std::error_code ignored;
  fs::remove(draft_of(file_), ignored);
}

bool runs_unseen(const fs::path& run_dir) {
  const auto first = read_text(run_dir / kStatusFile);
  if (!first || !may_run_unseen(*first)) {
    return false;
  }
  for (auto waited = 0ms; waited < kWatchFor; waited += kWatchEvery) {
    std::this_thread::sleep_for(kWatchEvery);
    if (const auto text = read_text(run_dir / kStatusFile); text != first) {
      return text && may_run_unseen(*text);
    }
  }
  return false;
}

}  // namespace baton::coordinator
