#include "worker/server/launch.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/classification.hpp>
#include <boost/algorithm/string/split.hpp>
#include <cstdlib>
#include <fstream>

#include "process/python.hpp"
#include "protocol/servers.hpp"

namespace baton::worker::server {
namespace {

/// The job's ordinals count within the devices that it was shown itself.
std::string visible_gpus(const std::vector<std::string>& devices) {
  std::vector<std::string> shown;
  if (const char* inherited = std::getenv("CUDA_VISIBLE_DEVICES")) {
    boost::split(shown, std::string(inherited), boost::is_any_of(","));
  }
  std::vector<std::string> gpus;
  for (const std::string& device : devices) {
    if (const auto ordinal = memory::cuda_ordinal(device)) {
      gpus.push_back(shown.empty() ? std::to_string(*ordinal) : shown.at(*ordinal));
    }
  }
  return fmt::to_string(fmt::join(gpus, ","));
}

}  // namespace

process::Command launch_command(const protocol::Start& settings, const Dialect& dialect, std::uint16_t port) {
  const protocol::Server& server = settings.server.value();
  const process::Command own = dialect.command(port);
  std::vector<std::string> arguments{server.python};
  std::ranges::copy(own.arguments, std::back_inserter(arguments));
  std::ranges::copy(protocol::to_arguments(server.options.text), std::back_inserter(arguments));
  auto command = process::python_side_command(server.python, settings.threads, std::move(arguments));
  command.output = server.log;
  command.environment["CUDA_VISIBLE_DEVICES"] = visible_gpus(server.devices);
  // A server lies on one host, also in a job whose other processes face the network.
  command.environment["GLOO_SOCKET_IFNAME"] = command.environment["NCCL_SOCKET_IFNAME"] = "lo";
  const char* python_path = std::getenv("PYTHONPATH");
  command.environment["PYTHONPATH"] =
      server.plugins + (python_path != nullptr ? ":" + std::string(python_path) : "");
  if (server.sleeps) {
    // Neither server can release expandable segments, which a trainer may have been given.
    command.environment["PYTORCH_ALLOC_CONF"] = command.environment["PYTORCH_CUDA_ALLOC_CONF"] = "";
  }
  for (const auto& [name, value] : own.environment) {
    command.environment[name] = value;
  }
  return command;
}

std::string last_error_in(const std::filesystem::path& log, std::uintmax_t offset, bool killed) {
  std::ifstream file(log);
  file.seekg(static_cast<std::streamoff>(offset));
  std::string last;
  for (std::string line; std::getline(file, line);) {
    // SGLang ends with SIGKILL after this.
    killed = killed && line.find("hit an exception") == std::string::npos;
    const std::size_t mark =
        std::min({line.find("Error: "), line.find("error: "), line.find("No module named")});
    // What follows the failure of one of a server's processes only says that it failed.
    if (mark != std::string::npos && (last.empty() || line.find("root cause") == std::string::npos)) {
      last = line.substr(line.rfind(' ', mark) + 1);
    }
  }
  return killed ? "" : excerpt(last);
}

}  // namespace baton::worker::server
