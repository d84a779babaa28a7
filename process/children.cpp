// Boost.Process 1.81 does not serve here: after a failed exec its child runs this program's destructors.

#include "process/children.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <csignal>
#include <set>
#include <thread>

#include "process/census.hpp"
#include "process/lineage.hpp"
#include "process/programs.hpp"

namespace baton::process {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr auto kPollInterval = 5ms;
/// A process stuck in a driver can outlive SIGKILL.
constexpr auto kKillPatience = 10s;

Exit describe(int status) {
  if (WIFSIGNALED(status)) {
    const int signal = WTERMSIG(status);
    return {false, fmt::format("was killed by signal {} ({})", signal, ::strsignal(signal)), true};
  }
  return {WEXITSTATUS(status) == 0, fmt::format("exited with status {}", WEXITSTATUS(status))};
}

bool send_output_to(const std::string& file) {
  if (file.empty()) {
    return true;
  }
  const int output = ::open(file.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, DEFFILEMODE);
  return output >= 0 && ::dup2(output, STDOUT_FILENO) >= 0 && ::dup2(output, STDERR_FILENO) >= 0;
}

[[noreturn]] void become(const Command& command, Lineage lineage, pid_t parent, int failure_pipe) {
  // Its own group keeps the terminal's Ctrl-C from the child, so that the job ends in order.
  ::setpgid(0, 0);
  lineage.adopt();
  ::prctl(PR_SET_PDEATHSIG, command.orphan_signal);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  // Asio's sockets are not closed on exec by themselves.
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  for (const auto& [name, value] : command.environment) {
    ::setenv(name.c_str(), value.c_str(), 1);
  }
  const std::vector<char*> arguments = argv_of(command.arguments);
  if (::getppid() == parent && send_output_to(command.output) &&
      (command.directory.empty() || ::chdir(command.directory.c_str()) == 0)) {
    ::execvp(arguments.front(), arguments.data());
  }
  const int failure = errno;
  static_cast<void>(::write(failure_pipe, &failure, sizeof failure));
  ::_exit(EXIT_FAILURE);
}

std::set<pid_t> present_children() {
  std::set<pid_t> pids;
  for (const Process& process : take_census()) {
    if (process.parent == ::getpid()) {
      pids.insert(process.pid);
    }
  }
  return pids;
}

Lineage lineage_for_children() {
  const auto own = Lineage::of(::getpid());
  return own && own->can_branch() ? *own : Lineage::fresh();
}

/// Kept until it has been dismissed and is gone, as its descendants may outlive it.
struct Child {
  Lineage lineage;
  /// Nothing once it has been collected, when the number may go to another process.
  std::optional<pid_t> pid;
  std::function<void(Exit)> on_exit;

  Processes family_among(const Processes& processes) const {
    return families(processes, [this](const Process& process) {
      const auto theirs = Lineage::of(process.pid);
      return process.pid == pid || theirs == lineage || (theirs && lineage.is_above(*theirs));
    });
  }
};

}  // namespace

struct Children::State {
  explicit State(Loop& loop) : exits(loop.io(), SIGCHLD), pause(loop.io()) {}

  void await_exits() {
    exits.async_wait([this](auto error, int /*signal*/) {
      if (!error) {
        await_exits();
        reap();
      }
    });
  }

  Processes descendants() const {
    return families(take_census(), [this, self = ::getpid()](const Process& process) {
      return process.parent == self && !elders.contains(process.pid);
    });
  }

  /// Whether any child is left.
  bool reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
      elders.erase(pid);
      const auto found = std::ranges::find(children, pid, [](const auto& entry) { return entry.second.pid; });
      if (found != children.end()) {
        found->second.pid.reset();
        if (const auto on_exit = std::exchange(found->second.on_exit, nullptr)) {
          on_exit(describe(status));
        }
      }
    }
    return pid == 0 && (elders.empty() || !descendants().empty());
  }

  Lineage unused_branch() const {
    for (int number = 1; number <= Lineage::kBranches; ++number) {
      const Lineage branch = lineage.branch(number);
      if (std::ranges::none_of(children, [&](const auto& entry) { return entry.second.lineage == branch; })) {
        return branch;
      }
    }
    throw std::system_error(EAGAIN, std::generic_category(), "too many children have not been dismissed");
  }

  /// A killed process may just have forked, so the killing is repeated until none is found.
  void sweep_soon() {
    pause.expires_after(kPollInterval);
    pause.async_wait([this](auto error) {
      if (!error) {
        sweep();
      }
    });
  }

  void sweep() {
    const Processes processes = descendants();
    std::vector<std::function<void()>> due;
    for (auto& [id, on_gone] : std::exchange(dismissed, {})) {
      const auto child = children.find(id);
      const Processes left = child == children.end() ? Processes{} : child->second.family_among(processes);
      if (left.empty()) {
        children.erase(id);
        due.push_back(std::move(on_gone));
      } else {
        kill_all(left);
        dismissed.emplace_back(id, std::move(on_gone));
      }
    }
    if (!dismissed.empty()) {
      sweep_soon();
    }
    for (const auto& on_gone : due) {
      on_gone();
    }
  }

  boost::asio::signal_set exits;
  boost::asio::steady_timer pause;
  Lineage lineage = lineage_for_children();
  /// Children from before, which are left alone.
  std::set<pid_t> elders = present_children();
  ChildId last_id{};
  std::map<ChildId, Child> children;
  std::vector<std::pair<ChildId, std::function<void()>>> dismissed;
};

Children::Children(Loop& loop) : state_(std::make_unique<State>(loop)) {
  // Orphaned descendants become this process's children, so none can slip away.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  state_->await_exits();
}

Children::~Children() { end_all(0ms); }

ChildId Children::spawn(const Command& command, std::function<void(Exit)> on_exit) {
  const Lineage lineage = state_->unused_branch();
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) {
    throw cannot_start(command.arguments.front(), errno);
  }
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid == 0) {
    become(command, lineage, parent, pipe[1]);
  }
  int failure = pid < 0 ? errno : 0;
  ::close(pipe[1]);
  TEMP_FAILURE_RETRY(::read(pipe[0], &failure, sizeof failure));
  ::close(pipe[0]);
  if (failure != 0) {
    throw cannot_start(command.arguments.front(), failure);
  }
  state_->last_id = ChildId{static_cast<std::uint64_t>(state_->last_id) + 1};
  state_->children.emplace(state_->last_id, Child{lineage, pid, std::move(on_exit)});
  return state_->last_id;
}

void Children::signal(ChildId child, int signal) {
  if (const auto found = state_->children.find(child); found != state_->children.end() && found->second.pid) {
    ::kill(-*found->second.pid, signal);
  }
}

void Children::dismiss(ChildId child, std::function<void()> on_gone) {
  if (const auto found = state_->children.find(child); found != state_->children.end()) {
    found->second.on_exit = nullptr;
    kill_all(found->second.family_among(state_->descendants()));
  }
  state_->dismissed.emplace_back(child, std::move(on_gone));
  state_->sweep_soon();
}

void Children::end_all(std::chrono::milliseconds grace) {
  state_->dismissed.clear();
  for (auto& [id, child] : state_->children) {
    child.on_exit = nullptr;
    signal(id, SIGTERM);
  }
  const auto any_runs = [this] {
    return std::ranges::any_of(state_->children,
                               [](const auto& entry) { return entry.second.pid.has_value(); });
  };
  for (const auto end = Clock::now() + grace; state_->reap() && any_runs() && Clock::now() < end;) {
    std::this_thread::sleep_for(kPollInterval);
  }
  for (const auto end = Clock::now() + kKillPatience; state_->reap() && Clock::now() < end;) {
    kill_all(state_->descendants());
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace baton::process
