#include <fmt/format.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "coordinator/commands.hpp"
#include "coordinator/job/unserved.hpp"
#include "coordinator/recorder.hpp"
#include "coordinator/run/service_folder.hpp"
#include "coordinator/shell.hpp"

namespace baton::coordinator {
namespace {

/// Writes a service's records to its folder and the terminal.
struct ServiceRecorder {
  void operator()(const auto& record) {
    if constexpr (requires { event_row(record); }) {
      folder.log(record);
    }
    if constexpr (requires { describe(record); }) {
      spdlog::warn("{}", describe(record));
    }
  }
  void operator()(const core::End& record) { end = record; }

  ServiceFolder& folder;
  core::End end;
};

}  // namespace

void serve(const job::LoadedJob& loaded) {
  ServiceFolder folder(loaded);
  std::optional<Shell> shell(std::in_place);
  const core::Setup setup = shell->prepare(loaded);
  folder.begin();
  if (const auto keys = job::unserved_keys(loaded.origins); !keys.empty()) {
    print_lines(
        {fmt::format("serve does not read, and only passes on to the trainer: {}", fmt::join(keys, ", "))});
  }
  print_lines(setup.summary);

  ServiceRecorder recorder{folder};
  const auto announce = [&](const std::string& endpoint) {
    if (loaded.job.trainer.command.empty()) {
      folder.announce(endpoint);
      print_lines({"serving at " + endpoint});
    }
  };
  try {
    shell->serve(setup,
                 {.record = [&](const core::Record& record) { std::visit(recorder, record); },
                  .snapshot = [&](const core::Snapshot& snapshot) { folder.show(snapshot); }},
                 announce);
  } catch (const std::exception& error) {
    recorder.end = {.failure = error.what()};
  }
  shell.reset();
  const core::End& end = recorder.end;
  try {
    folder.log(end);
  } catch (const std::exception&) {
    // The first failure is the cause, and often of this one too, as with a full disk.
    if (!end.failure) {
      throw;
    }
  }
  if (end.failure) {
    end.bad_input ? throw job::BadInput(*end.failure) : throw std::runtime_error(*end.failure);
  }
  print_lines({end.signal ? "stopped by " + *end.signal : "done: the trainer has left"});
}

}  // namespace baton::coordinator
