// Boost.Process 1.81 does not serve here: after a failed exec its child runs this program's destructors.

#include "process/children.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <boost/asio/io_context.hpp>
#include <boost/asio/signal_set.hpp>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <thread>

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
    return {false, fmt::format("was killed by signal {} ({})", signal, ::strsignal(signal))};
  }
  return {WEXITSTATUS(status) == 0, fmt::format("exited with status {}", WEXITSTATUS(status))};
}

[[noreturn]] void become(const Command& command, pid_t parent, int failure_pipe) {
  // Its own group keeps the terminal's Ctrl-C from the child, so that the job ends in order.
  ::setpgid(0, 0);
  ::prctl(PR_SET_PDEATHSIG, command.orphan_signal);
  ::dup2(::open("/dev/null", O_RDONLY), STDIN_FILENO);
  // Asio's sockets are not closed on exec by themselves.
  ::close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
  for (const auto& [name, value] : command.environment) {
    ::setenv(name.c_str(), value.c_str(), 1);
  }
  std::vector<char*> arguments;
  arguments.reserve(command.arguments.size() + 1);
  for (const std::string& argument : command.arguments) {
    arguments.push_back(const_cast<char*>(argument.c_str()));
  }
  arguments.push_back(nullptr);
  if (::getppid() == parent && (command.directory.empty() || ::chdir(command.directory.c_str()) == 0)) {
    ::execvp(arguments.front(), arguments.data());
  }
  const int failure = errno;
  static_cast<void>(::write(failure_pipe, &failure, sizeof failure));
  ::_exit(EXIT_FAILURE);
}

std::vector<pid_t> own_children() {
  std::vector<pid_t> children;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line);
    // The line reads "pid (name) state parent ...", and the name may hold anything.
    std::istringstream rest(line.substr(line.rfind(')') + 1));
    char state = 0;
    pid_t parent = 0;
    if (rest >> state >> parent && parent == ::getpid()) {
      children.push_back(std::stoi(line));
    }
  }
  return children;
}

}  // namespace

struct Children::State {
  explicit State(Loop& loop) : exits(loop.io(), SIGCHLD) {}

  void await_exits() {
    exits.async_wait([this](auto error, int /*signal*/) {
      if (!error) {
        await_exits();
        reap();
      }
    });
  }

  /// Whether any child is left.
  bool reap() {
    int status = 0;
    pid_t pid = 0;
    while ((pid = ::waitpid(-1, &status, WNOHANG)) > 0) {
      if (auto child = running.extract(pid)) {
        child.mapped()(describe(status));
      }
    }
    return pid == 0;
  }

  boost::asio::signal_set exits;
  std::map<pid_t, std::function<void(Exit)>> running;
};

Children::Children(Loop& loop) : state_(std::make_unique<State>(loop)) {
  // Orphaned descendants become this process's children, so none can slip away.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
  state_->await_exits();
}

Children::~Children() { end_all(0ms); }

void Children::spawn(const Command& command, std::function<void(Exit)> on_exit) {
  const std::string what = fmt::format("cannot start '{}'", command.arguments.front());
  std::array<int, 2> pipe{};
  if (::pipe2(pipe.data(), O_CLOEXEC) != 0) {
    throw std::system_error(errno, std::generic_category(), what);
  }
  const pid_t parent = ::getpid();
  const pid_t pid = ::fork();
  if (pid == 0) {
    become(command, parent, pipe[1]);
  }
  int failure = pid < 0 ? errno : 0;
  ::close(pipe[1]);
  TEMP_FAILURE_RETRY(::read(pipe[0], &failure, sizeof failure));
  ::close(pipe[0]);
  if (failure != 0) {
    throw std::system_error(failure, std::generic_category(), what);
  }
  state_->running.emplace(pid, std::move(on_exit));
}

void Children::end_all(std::chrono::milliseconds grace) {
  for (auto& [pid, on_exit] : state_->running) {
    on_exit = [](const Exit&) {};
    ::kill(-pid, SIGTERM);
  }
  for (const auto end = Clock::now() + grace;
       state_->reap() && !state_->running.empty() && Clock::now() < end;) {
    std::this_thread::sleep_for(kPollInterval);
  }
  for (const auto end = Clock::now() + kKillPatience; state_->reap() && Clock::now() < end;) {
    for (const pid_t pid : own_children()) {
      ::kill(pid, SIGKILL);
    }
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace baton::process
