#include "tests/faults/processes.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <sstream>

namespace baton::faults {
namespace {

namespace fs = std::filesystem;

pid_t spawn(const Words& command, const fs::path& output) {
  std::vector<char*> arguments(command.size() + 1);
  std::ranges::transform(command, arguments.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  const pid_t pid = ::fork();
  if (pid < 0) {
    throw std::system_error(errno, std::generic_category(), "fork");
  }
  if (pid == 0) {
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    // A shell has its background jobs ignore SIGINT, and that is inherited.
    std::signal(SIGINT, SIG_DFL);
    const int file = ::open(output.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0600);
    ::dup2(file, STDOUT_FILENO);
    ::dup2(file, STDERR_FILENO);
    ::execvp(arguments.front(), arguments.data());
    ::_exit(127);
  }
  return pid;
}

}  // namespace

std::string read_file(const fs::path& file) {
  std::ostringstream text;
  text << std::ifstream(file, std::ios::binary).rdbuf();
  return text.str();
}

void write_file(const fs::path& file, const std::string& text) {
  const fs::path draft = file.string() + ".draft";
  std::ofstream(draft, std::ios::binary) << text;
  fs::rename(draft, file);
}

std::string Outcome::last_line() const {
  const std::string trimmed = output.substr(0, output.find_last_not_of('\n') + 1);
  return trimmed.substr(trimmed.rfind('\n') + 1);
}

Child::Child(const Words& command, fs::path output)
    : output_(std::move(output)), pid_(spawn(command, output_)) {}

Child::~Child() {
  if (!has_ended()) {
    signal(SIGKILL);
    ::waitpid(pid_, nullptr, 0);
  }
}

void Child::signal(int number) {
  if (!has_ended()) {
    ::kill(pid_, number);
  }
}

bool Child::has_ended() {
  if (int status = 0; !status_ && ::waitpid(pid_, &status, WNOHANG) == pid_) {
    status_ = WIFSIGNALED(status) ? -WTERMSIG(status) : WEXITSTATUS(status);
  }
  return status_.has_value();
}

Outcome Child::outcome() const { return {status_.value_or(0), read_file(output_)}; }

std::vector<Process> processes_with(const std::string& entry) {
  std::vector<Process> found;
  for (const auto& folder : fs::directory_iterator("/proc")) {
    const auto pid = static_cast<pid_t>(std::strtol(folder.path().filename().c_str(), nullptr, 10));
    if (pid > 0 && read_file(folder.path() / "environ").find(entry + '\0') != std::string::npos) {
      std::string command = read_file(folder.path() / "cmdline");
      std::ranges::replace(command, '\0', ' ');
      found.push_back({pid, command});
    }
  }
  return found;
}

Words shared_memory_of(pid_t pid) {
  Words files;
  std::istringstream maps(read_file(fs::path("/proc") / std::to_string(pid) / "maps"));
  for (std::string line; std::getline(maps, line);) {
    if (line.find(" rw-s ") != std::string::npos && line.find('/') != std::string::npos) {
      files.push_back(line.substr(line.find('/')));
    }
  }
  return files;
}

}  // namespace baton::faults
