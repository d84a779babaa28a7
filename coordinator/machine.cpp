#include "coordinator/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "memory/region.hpp"

namespace baton::coordinator {
namespace {

std::filesystem::path make_socket_folder() {
  // A socket's path has at most 107 bytes, which rules out the run folder and TMPDIR.
  std::string name = "/tmp/baton-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make a folder for sockets in /tmp");
  }
  return name;
}

}  // namespace

SocketFolder::SocketFolder() : path_(make_socket_folder()) {}

SocketFolder::~SocketFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path sibling_program(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path() / name;
}

core::Machine inspect_machine(const SocketFolder& sockets) {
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
      .python = python != nullptr ? std::filesystem::absolute(python) : sibling_program("python"),
      .sockets = sockets.path(),
  };
}

}  // namespace baton::coordinator
