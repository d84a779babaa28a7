#include "coordinator/machine.hpp"

#include <sched.h>
#include <unistd.h>

#include <cstdlib>

namespace baton::coordinator {

SocketFolder::SocketFolder() {
  // A socket's path has at most 107 bytes, which rules out the run folder and TMPDIR.
  std::string name = "/tmp/baton-XXXXXX";
  if (::mkdtemp(name.data()) == nullptr) {
    throw std::system_error(errno, std::generic_category(), "cannot make a folder for sockets in /tmp");
  }
  path_ = name;
}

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
  const char* python = std::getenv("BATON_PYTHON");
  return {
      .cores = std::max(1, CPU_COUNT(&allowed)),
      .memory = static_cast<std::uint64_t>(::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE)),
      .python = python != nullptr ? std::filesystem::absolute(python) : sibling_program("python"),
      .sockets = sockets.path(),
  };
}

}  // namespace baton::coordinator
