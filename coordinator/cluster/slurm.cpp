#include "coordinator/cluster/slurm.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <boost/algorithm/string/trim.hpp>
#include <csignal>
#include <map>
#include <ranges>
#include <sstream>

#include "coordinator/cluster/machine.hpp"
#include "coordinator/run/files.hpp"
#include "memory/region.hpp"
#include "process/children.hpp"
#include "process/programs.hpp"
#include "process/socket_folder.hpp"
#include "protocol/network.hpp"

namespace baton::cluster {
namespace {

/// Slurm's own retries with a busy controller take up to a minute.
constexpr std::chrono::seconds kPatience{120};
/// Tells a node's line from whatever Slurm and a site's prolog print.
constexpr std::string_view kMark = "baton-node";

std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

template <class... Args>
job::BadInput trouble(fmt::format_string<Args...> message, Args&&... args) {
  return job::BadInput(fmt::format("Slurm job {} on {}: {}", variable("SLURM_JOB_ID"), protocol::this_host(),
                                   fmt::format(message, std::forward<Args>(args)...)));
}

struct Output {
  process::Exit exit;
  std::string text;
};

Output run(const std::vector<std::string>& arguments) try {
  const process::SocketFolder folder;
  process::Loop loop;
  process::Children children(loop);
  const std::filesystem::path file = folder.path() / "output";
  std::optional<process::Exit> exit;
  children.spawn({.arguments = arguments, .orphan_signal = SIGTERM, .output = file},
                 [&](const process::Exit& how) { exit = how; });
  loop.on_stop_signal([&](int) { exit = {false, "was interrupted"}; });
  loop.set_alarm(std::chrono::steady_clock::now() + kPatience,
                 [&] { exit = {false, fmt::format("did not end in {}s", kPatience.count())}; });
  loop.run_until([&] { return exit.has_value(); });
  // Only a srun that ends in order takes its step with it.
  children.end_all(std::chrono::seconds(exit->clean ? 0 : 2));
  return {*exit, boost::algorithm::trim_copy(coordinator::read_text(file).value_or(""))};
} catch (const std::system_error& error) {
  throw trouble("{}", error.what());
}

std::map<std::string, std::string> addresses_by_name() {
  const std::string list = variable("SLURM_JOB_NODELIST");
  const auto [exit, text] = run({"sinfo", "--all", "--noheader", "--Node", "--nodes=" + list,
                                 fmt::format("--format={} %N %o %T", kMark)});
  std::map<std::string, std::string> addresses;
  std::istringstream words(text);
  for (std::string word, name, address, state; words >> word;) {
    if (word == kMark && words >> name >> address >> state) {
      if (state.starts_with("down") || state.ends_with('*')) {
        throw trouble("node {} is {}, and cannot be used", name,
                      state.ends_with('*') ? "not responding" : state);
      }
      addresses[name] = address;
    }
  }
  if (!exit.clean || addresses.empty()) {
    throw trouble("sinfo {}, and listed none of the nodes '{}'. {}", exit.how, list, text);
  }
  return addresses;
}

/// srun inherits these from the job, and would show a task only some of its node's GPUs.
void undo_binding() {
  if (!variable("SLURM_GPUS_PER_TASK").empty() || !variable("SLURM_NTASKS_PER_GPU").empty() ||
      variable("SLURM_TRES_PER_TASK").find("gres/gpu") != std::string::npos) {
    throw trouble(
        "its GPUs were asked for by task, but each worker must see all of its node's. Use --gpus-per-node");
  }
  for (const char* name : {"SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURM_EXACT"}) {
    ::unsetenv(name);
  }
}

bool is_elsewhere(const Node& node) {
  // The shell of salloc has no node name, and may still be on a node.
  if (node.name == variable("SLURMD_NODENAME")) {
    return false;
  }
  const std::string ip = protocol::address_of(node.address);
  return !ip.starts_with("127.") && !protocol::interface_with(ip);
}

Allocation inspect_nodes() {
  undo_binding();
  // These would move or prefix the lines that the nodes print.
  for (const char* name : {"SLURM_LABELIO", "SLURM_STDOUTMODE", "SRUN_OUTPUT"}) {
    ::unsetenv(name);
  }
  auto unseen = addresses_by_name();
  const auto [exit, text] = run(srun(unseen.size(), 1, {process::sibling_program("baton"), "describe-node"}));
  std::map<int, Node> nodes;
  std::string complaints;
  std::istringstream lines(text);
  for (std::string line; std::getline(lines, line);) {
    std::istringstream words(line);
    std::string mark;
    int position = 0;
    if (Node node; words >> mark >> position >> node.name >> node.cores >> node.memory && mark == kMark &&
                   unseen.contains(node.name)) {
      node.address = unseen.extract(node.name).mapped();
      node.gpu_memory.assign(std::istream_iterator<std::uint64_t>(words), {});
      nodes[position] = std::move(node);
    } else {
      complaints += "\n  " + line;
    }
  }
  if (!unseen.empty()) {
    throw trouble("Baton did not run on node {}: srun {}{}", fmt::join(std::views::keys(unseen), ", "),
                  exit.how, complaints);
  }
  const auto in_order = std::views::values(nodes);
  return {{in_order.begin(), in_order.end()}};
}

}  // namespace

Node Allocation::least() const {
  Node least = nodes.front();
  for (const Node& node : nodes) {
    least.cores = std::min(least.cores, node.cores);
    least.memory = std::min(least.memory, node.memory);
    least.gpu_memory.resize(std::min(least.gpu_memory.size(), node.gpu_memory.size()));
    std::ranges::transform(least.gpu_memory, node.gpu_memory, least.gpu_memory.begin(), std::ranges::min);
  }
  return least;
}

std::string Allocation::own_address() const {
  const auto other = std::ranges::find_if(nodes, is_elsewhere);
  return other == nodes.end() ? "127.0.0.1" : protocol::own_address_toward(other->address);
}

const std::optional<Allocation>& slurm_allocation() {
  static const auto allocation =
      variable("SLURM_JOB_ID").empty() ? std::nullopt : std::optional(inspect_nodes());
  return allocation;
}

std::string describe_node() {
  const core::Machine machine = inspect_machine();
  return fmt::format("{} {} {} {} {} {}", kMark, variable("SLURM_NODEID"), variable("SLURMD_NODENAME"),
                     machine.cores, machine.memory, fmt::join(memory::gpu_memory(), " "));
}

std::vector<std::string> srun(std::size_t nodes, std::size_t tasks_per_node,
                              const std::vector<std::string>& program) {
  std::vector<std::string> command{
      "srun", "--job-name=baton", fmt::format("--nodes={}", nodes),
      fmt::format("--ntasks={}", nodes * tasks_per_node), fmt::format("--ntasks-per-node={}", tasks_per_node),
      "--distribution=block", "--export=ALL", "--input=none", "--mpi=none", "--quiet",
      // Each task sees all that the job has on its node, as on one machine, however few tasks were asked for.
      "--overlap", "--overcommit", "--whole", "--cpu-bind=none",
      // Baton decides what the loss of a task or a node means.
      "--kill-on-bad-exit=0", "--no-kill", "--wait=0"};
  command.insert(command.end(), program.begin(), program.end());
  return command;
}

}  // namespace baton::cluster
