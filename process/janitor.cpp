#include "process/janitor.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstring>
#include <fstream>
#include <thread>

#include "process/census.hpp"
#include "process/lineage.hpp"

namespace baton::process {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPollInterval = 10ms;
/// A process stuck in a driver can outlive SIGKILL.
constexpr auto kKillPatience = 3s;
constexpr const char* kName = "baton-janitor";

/// Under its parent's command line, whatever is aimed at the parent by name would hit it too.
void take_own_name() {
  std::string inherited;
  std::getline(std::ifstream("/proc/self/cmdline"), inherited, static_cast<char>(EOF));
  if (!inherited.empty()) {
    std::strncpy(program_invocation_name, kName, inherited.size() - 1);
  }
  ::prctl(PR_SET_NAME, kName);
}

/// Leaves it with the lifeline as its input, and with no other file.
void detach(int lifeline) {
  ::setpgid(0, 0);
  for (const int signal : {SIGHUP, SIGINT, SIGTERM}) {
    std::signal(signal, SIG_IGN);
  }
  ::dup2(lifeline, STDIN_FILENO);
  ::close_range(STDIN_FILENO + 1, ~0U, 0);
}

void kill_descendants(Lineage job) {
  const auto descends = [job](const Process& process) {
    const auto lineage = Lineage::of(process.pid);
    return lineage && job.is_above(*lineage);
  };
  for (const auto end = Clock::now() + kKillPatience; Clock::now() < end;) {
    const Processes left = families(take_census(), descends);
    kill_all(left);
    if (std::ranges::all_of(left, &Process::zombie)) {
      return;
    }
    std::this_thread::sleep_for(kPollInterval);
  }
}

[[noreturn]] void serve(int lifeline, Lineage job, const std::filesystem::path& folder) try {
  detach(lifeline);
  take_own_name();
  char never = 0;
  TEMP_FAILURE_RETRY(::read(STDIN_FILENO, &never, sizeof never));
  kill_descendants(job);
  std::filesystem::remove_all(folder);
  ::_exit(EXIT_SUCCESS);
} catch (const std::exception&) {
  ::_exit(EXIT_FAILURE);
}

}  // namespace

Janitor::Janitor(const std::filesystem::path& folder) {
  const Lineage job = Lineage::fresh();
  job.adopt();
  std::array<int, 2> pipe{};
  pid_ = ::pipe2(pipe.data(), O_CLOEXEC) == 0 ? ::fork() : -1;
  if (pid_ < 0) {
    throw std::system_error(errno, std::generic_category(), "cannot start the job's janitor");
  }
  if (pid_ == 0) {
    serve(pipe[0], job, folder);
  }
  ::close(pipe[0]);
  lifeline_ = pipe[1];
}

Janitor::~Janitor() {
  ::close(lifeline_);
  // Children::end_all may have ended and collected it already.
  TEMP_FAILURE_RETRY(::waitpid(pid_, nullptr, 0));
}

}  // namespace baton::process
