#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <cstdlib>

#include "worker/agent.hpp"

namespace {

constexpr int kBadUsage = 2;
constexpr std::chrono::seconds kGraceForChildren{1};

[[noreturn]] void serve(int index, const std::string& coordinator, const std::string& folder) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(fmt::format("worker {}", index)));
  spdlog::set_pattern("%n: %l: %v");
  baton::process::Loop loop;
  baton::process::Children children(loop);
  bool stopping = false;
  loop.on_stop_signal([&](int) { stopping = true; });
  const baton::worker::Agent agent(loop, children, index, coordinator, folder);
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
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? EXIT_SUCCESS : kBadUsage;
  }
  serve(index, coordinator, folder);
} catch (const std::exception& error) {
  spdlog::error("{}", error.what());
  return EXIT_FAILURE;
}
