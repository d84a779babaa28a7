#include "process/python.hpp"

#include <fmt/core.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>

#include "process/programs.hpp"

namespace baton::process {

std::string own_python() {
  const char* python = std::getenv("BATON_PYTHON");
  return python != nullptr ? std::filesystem::absolute(python) : sibling_program("python");
}

Command python_side_command(const std::string& python, int threads, std::vector<std::string> arguments) {
  Command command{.arguments = std::move(arguments), .orphan_signal = SIGKILL};
  const char* path = std::getenv("PATH");
  command.environment["PATH"] = fmt::format("{}:{}", std::filesystem::path(python).parent_path().string(),
                                            path != nullptr ? path : "/usr/bin:/bin");
  const std::map<std::string, std::string> unless_set{
      {"OMP_NUM_THREADS", std::to_string(threads)},
      // The job ends these processes with a signal, which would lose buffered output.
      {"PYTHONUNBUFFERED", "1"},
      {"HF_HUB_DISABLE_PROGRESS_BARS", "1"},
      {"HF_HUB_DISABLE_TELEMETRY", "1"},
      {"GLOO_SOCKET_IFNAME", "lo"},
      {"NCCL_SOCKET_IFNAME", "lo"},
      // NCCL's status service listens on a fixed port.
      {"NCCL_RAS_ENABLE", "0"},
  };
  for (const auto& [name, value] : unless_set) {
    if (std::getenv(name.c_str()) == nullptr) {
      command.environment[name] = value;
    }
  }
  // OpenMP's threads would spin for milliseconds after their turn, on cores that the next process needs.
  if (std::getenv("OMP_WAIT_POLICY") == nullptr && std::getenv("GOMP_SPINCOUNT") == nullptr) {
    command.environment["GOMP_SPINCOUNT"] = "10000";
  }
  return command;
}

std::vector<std::string> python_module(const std::string& python, const std::string& module) {
  // -P keeps a file in the current folder from standing in for a library.
  return {python, "-P", "-m", module};
}

}  // namespace baton::process
