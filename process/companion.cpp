#include "process/companion.hpp"

#include <poll.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <climits>

#include "process/programs.hpp"

namespace baton::process {

Companion::Companion(const std::vector<std::string>& arguments) {
  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) {
    throw cannot_start(arguments.front(), errno);
  }
  socket_ = ends[0];
  posix_spawn_file_actions_t actions;
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
  // A session of its own keeps the terminal's Ctrl-C from it.
  posix_spawnattr_t attributes;
  ::posix_spawnattr_init(&attributes);
  ::posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSID);
  pid_t pid = 0;
  const int failure = ::posix_spawnp(&pid, arguments.front().c_str(), &actions, &attributes,
                                     argv_of(arguments).data(), environ);
  ::posix_spawn_file_actions_destroy(&actions);
  ::posix_spawnattr_destroy(&attributes);
  ::close(ends[1]);
  if (failure != 0) {
    ::close(socket_);
    throw cannot_start(arguments.front(), failure);
  }
}

Companion::~Companion() { ::close(socket_); }

void Companion::say(const std::string& line) const {
  // If it has left, `listen` says so.
  ::send(socket_, (line + '\n').c_str(), line.size() + 1, MSG_NOSIGNAL);
}

void Companion::say_no_more() const { ::shutdown(socket_, SHUT_WR); }

std::optional<std::string> Companion::listen(std::chrono::milliseconds limit) const {
  const auto milliseconds = static_cast<int>(std::min<std::int64_t>(limit.count(), INT_MAX));
  pollfd readable{socket_, POLLIN, 0};
  std::string line;
  for (char next = 0; ::poll(&readable, 1, milliseconds) == 1 && ::read(socket_, &next, 1) == 1;
       line += next) {
    if (next == '\n') {
      return line;
    }
  }
  return std::nullopt;
}

}  // namespace baton::process
