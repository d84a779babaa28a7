#include "coordinator/cluster/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <fstream>

#include "memory/region.hpp"
#include "process/python.hpp"

namespace baton::cluster {
namespace {

namespace fs = std::filesystem;

/// From the root to this process's own, in cgroup v2.
std::vector<fs::path> own_cgroups() {
  constexpr std::string_view kUnified = "0::/";
  std::vector<fs::path> groups{"/sys/fs/cgroup"};
  std::ifstream lines("/proc/self/cgroup");
  for (std::string line; std::getline(lines, line);) {
    for (const fs::path& name : fs::path(line.starts_with(kUnified) ? line.substr(kUnified.size()) : "")) {
      groups.push_back(groups.back() / name);
    }
  }
  return groups;
}

}  // namespace

core::Machine inspect_machine() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  int cores = CPU_COUNT(&allowed);
  auto memory = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  // The limits of a container or a Slurm job. Where there is none, the files are absent or read "max".
  for (const fs::path& group : own_cgroups()) {
    if (std::uint64_t limit = 0; std::ifstream(group / "memory.max") >> limit) {
      memory = std::min(memory, limit);
    }
    if (int quota = 0, period = 0; std::ifstream(group / "cpu.max") >> quota >> period) {
      cores = std::min(cores, quota / period);
    }
  }
  return {
      .cores = std::max(1, cores),
      .memory = memory,
      .built_with_cuda = memory::built_with_cuda(),
      .python = process::own_python(),
  };
}

}  // namespace baton::cluster
