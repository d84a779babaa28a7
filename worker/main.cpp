#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "protocol/invitation.hpp"
#include "protocol/network.hpp"
#include "worker/agent.hpp"

namespace {

constexpr int kBadUsage = 2;
constexpr std::chrono::seconds kGraceForChildren{1};

[[noreturn]] void serve(int index, const std::string& coordinator, const std::string& folder,
                        const std::optional<baton::worker::Presence>& presence) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(fmt::format("worker {}", index)));
  spdlog::set_pattern("%n: %l: %v");
  baton::process::Loop loop;
  baton::process::Children children(loop);
  bool stopping = false;
  loop.on_stop_signal([&](int) { stopping = true; });
  const baton::worker::Agent agent(loop, children, index, coordinator, folder, presence);
  loop.run_until([&] { return stopping; });
  children.end_all(kGraceForChildren);
  // A kernel may still be at work on the arena, so nothing is destroyed under it.
  std::_Exit(EXIT_SUCCESS);
}

}  // namespace

int main(int argc, char** argv) try {
  CLI::App app("The agent on one device. `baton run` starts it.", "baton-worker");
  int index = 0;
  std::string coordinator;
  std::string folder;
  app.add_option("--index", index, "This worker's number")->required();
  app.add_option("--coordinator", coordinator, "The coordinator's ZeroMQ endpoint")->required();
  app.add_option("--folder", folder, "A private folder for sockets")
      ->required()
      ->check(CLI::ExistingDirectory);
  std::string invitation;
  std::string host;
  app.add_option("--invitation", invitation)->group("");
  app.add_option("--host", host)->group("");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kBadUsage;
  }
  std::optional<baton::worker::Presence> presence;
  if (!invitation.empty()) {
    const auto job = baton::protocol::read_invitation(invitation);
    presence = {host, baton::protocol::own_address_toward(job.address), job.keys};
  }
  serve(index, coordinator, folder, presence);
} catch (const std::exception& error) {
  spdlog::error("{}", error.what());
  return EXIT_FAILURE;
}
