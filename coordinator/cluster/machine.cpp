#include "coordinator/cluster/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "memory/region.hpp"
#include "process/programs.hpp"

namespace baton::cluster {

core::Machine inspect_machine() {
  cpu_set_t allowed{};
  ::sched_getaffinity(0, sizeof allowed, &allowed);
  int cores = CPU_COUNT(&allowed);
  auto memory = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE));
  // A container's limits. Where there is none, the files are absent or read "max".
  if (std::uint64_t limit = 0; std::ifstream("/sys/fs/cgroup/memory.max") >> limit) {
    memory = std::min(memory, limit);
  }
  if (int quota = 0, period = 0; std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period) {
    cores = std::min(cores, quota / period);
  }
  const char* python = std::getenv("BATON_PYTHON");
  return {
      .cores = std::max(1, cores),
      .memory = memory,
      .built_with_cuda = memory::built_with_cuda(),
      .python = python != nullptr ? std::filesystem::absolute(python) : process::sibling_program("python"),
  };
}

}  // namespace baton::cluster
