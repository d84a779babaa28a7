#pragma once

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <filesystem>
#include <fstream>
#include <thread>

#include "process/census.hpp"
#include "process/children.hpp"
#include "process/new_folder.hpp"

// Real families of processes, whose members get away from their parent in every way that they can.
namespace baton::process {

inline constexpr std::chrono::seconds kPatience{60};

inline bool eventually(const std::function<bool()>& holds) {
  for (const auto end = std::chrono::steady_clock::now() + kPatience; !holds();) {
    if (std::chrono::steady_clock::now() > end) {
      return false;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  return true;
}

/// The letter that `ps` shows, or nothing for a process that is gone.
inline std::optional<char> state_of(pid_t pid) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/{}/stat", pid)), line);
  return line.empty() ? std::nullopt : std::optional(line[line.rfind(')') + 2]);
}

inline bool runs(pid_t pid) { return state_of(pid).value_or('Z') != 'Z'; }

class Family {
 public:
  Family() = default;
  Family(const Family&) = delete;
  Family& operator=(const Family&) = delete;
  ~Family() { std::filesystem::remove_all(folder_); }

  /// A shell that ignores SIGTERM, starts the others and then runs `last`.
  Command head(const std::string& last = "exec sleep 600") const {
    const std::string script = R"sh(
      trap '' TERM HUP
      member='echo $$ > $0.new; /bin/mv $0.new $0; exec /bin/sleep 600'
      sh -c "$member" child &
      setsid sh -c "$member" in_own_session &
      (setsid env -i /bin/sh -c "$member" orphan_with_no_environment &)
      echo $$ > head.new; mv head.new head
    )sh";
    return {.arguments = {"sh", "-c", script + last}, .directory = folder_, .orphan_signal = SIGTERM};
  }

  /// Once all have started, with the head first.
  std::vector<pid_t> members() const {
    std::vector<pid_t> pids;
    for (const char* name : {"head", "child", "in_own_session", "orphan_with_no_environment"}) {
      pid_t pid = 0;
      if (!eventually([&] { return static_cast<bool>(std::ifstream(folder_ / name) >> pid); })) {
        throw std::runtime_error(fmt::format("the {} never started", name));
      }
      pids.push_back(pid);
    }
    return pids;
  }

  std::ptrdiff_t running() const { return std::ranges::count_if(members(), runs); }

 private:
  std::filesystem::path folder_ = make_new_folder(testing::TempDir() + "family");
};

}  // namespace baton::process
