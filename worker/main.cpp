#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <csignal>
#include <cstdlib>

#include "protocol/invitation.hpp"
#include "protocol/network.hpp"
#include "worker/agent.hpp"
#include "worker/keeper/keeper.hpp"

namespace {

using namespace baton;

constexpr int kBadUsage = 2;
constexpr std::chrono::seconds kGraceForChildren{1};

void log_as(const std::string& name) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(name));
  spdlog::set_pattern("%n: %l: %v");
}

struct WorkerOptions {
  std::string coordinator;
  std::string folder;
  std::string invitation;
};

[[noreturn]] void work(const WorkerOptions& own, const worker::JoinOptions& common) {
  const int index = common.device.value();
  log_as(own.invitation.empty() ? fmt::format("worker {}", index)
                                : fmt::format("worker {} on {}", index, common.host));
  if (common.shares_gpu) {
    // NCCL refuses two ranks on one GPU unless it takes them to be on different hosts.
    ::setenv("NCCL_HOSTID", fmt::format("baton-device-{}", index).c_str(), 1);
  }
  std::optional<worker::Presence> presence;
  if (!own.invitation.empty()) {
    const auto job = protocol::read_invitation(own.invitation);
    presence = {common.host, protocol::own_address_toward(job.address), job.keys};
  }
  process::Loop loop;
  process::Children children(loop);
  bool stopping = false;
  loop.on_stop_signal([&](int) { stopping = true; });
  const worker::Agent agent(loop, children, index, own.coordinator, own.folder, presence);
  loop.run_until([&] { return stopping; });
  children.end_all(kGraceForChildren);
  // A kernel may still be at work on the arena, so nothing is destroyed under it.
  std::_Exit(EXIT_SUCCESS);
}

int join(const worker::JoinOptions& options) try {
  log_as("baton-worker on " + options.host);
  // A lost terminal must not keep it from stopping its worker. A handler, unlike SIG_IGN, is not inherited.
  std::signal(SIGPIPE, [](int) {});
  // One line for each of a job's own tasks would bury the rest.
  spdlog::set_level(options.slurm_task ? spdlog::level::warn : spdlog::level::info);
  worker::keep(options);
  return EXIT_SUCCESS;
} catch (const std::invalid_argument& error) {
  spdlog::error("cannot join: {}", error.what());
  return kBadUsage;
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("The agent on one device. `baton run` starts it, or you add it to a running job.",
               "baton-worker");
  app.set_version_flag("--version", "baton-worker " BATON_VERSION);
  app.footer("Example: CUDA_VISIBLE_DEVICES=3 baton-worker --join runs/job");
  const char* node = std::getenv("SLURMD_NODENAME");
  worker::JoinOptions options{.host = node != nullptr ? node : protocol::this_host()};
  auto* joining = app.add_option("--join", options.job, "The job's run folder, or a copy of its invitation");
  auto* index =
      app.add_option("--index", options.device, "The device to be. Default: the first that is free");
  app.add_option("--host", options.host,
                 "Workers that give the same name share this machine's memory and /tmp")
      ->capture_default_str();
  double wait_s = 0;
  app.add_option("--wait", wait_s, "Seconds to wait for the job to appear")
      ->check(CLI::Range(0, 1'000'000))
      ->needs(joining);

  // What only Baton itself passes is left out of the help.
  WorkerOptions own;
  auto* folder =
      app.add_option("--folder", own.folder)->check(CLI::ExistingDirectory)->excludes(joining)->group("");
  app.add_option("--coordinator", own.coordinator)->needs(index, folder)->group("");
  app.add_option("--invitation", own.invitation)->excludes(joining)->group("");
  app.add_flag("--shares-gpu", options.shares_gpu)->group("");
  const auto* in_slurm = app.add_flag("--slurm-task")->needs(joining)->group("");
  try {
    app.parse(argc, argv);
    if (options.job.empty() && own.coordinator.empty()) {
      throw CLI::RequiredError("--join");
    }
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kBadUsage;
  }
  if (options.job.empty()) {
    work(own, options);
  }
  if (const char* task = std::getenv("SLURM_PROCID"); task != nullptr && in_slurm->count() > 0) {
    options.slurm_task = std::stoi(task);
  }
  options.wait = protocol::from_seconds(wait_s);
  return join(options);
} catch (const std::exception& error) {
  spdlog::error("{}", error.what());
  return EXIT_FAILURE;
}
