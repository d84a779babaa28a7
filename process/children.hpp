#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "process/loop.hpp"

namespace baton::process {

struct Command {
  /// Passed as they are, with no shell. The first is looked up on the child's PATH.
  std::vector<std::string> arguments;
  /// Set on top of this process's environment.
  std::map<std::string, std::string> environment;
  /// Empty for this process's own.
  std::string directory;
  /// What the child is sent if this process dies first.
  int orphan_signal;
  /// A file to append its stdout and stderr to. Empty for this process's own.
  std::string output;
};

struct Exit {
  bool clean;
  /// Such as "exited with status 1".
  std::string how;
  /// By a signal.
  bool killed = false;
};

enum class ChildId : std::uint64_t {};

/// Every descendant that this process gains from now on, those that left their parent or group included.
/// There is one of these in a program, used from its main thread.
class Children {
 public:
  explicit Children(Loop& loop);
  ~Children();

  /// Throws std::system_error if the program cannot be started.
  ChildId spawn(const Command& command, std::function<void(Exit)> on_exit);

  /// Signals the child's process group. It does nothing once the child has exited.
  void signal(ChildId child, int signal);

  /// Kills the child, whatever its state, and all its descendants. Its `on_exit` is not called any more.
  /// `on_gone` runs on the loop, never at once, when they have all ended. A child may be dismissed again.
  void dismiss(ChildId child, std::function<void()> on_gone);

  /// Asks the children to end, then kills all that is left. No callback is called any more.
  void end_all(std::chrono::milliseconds grace);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace baton::process
