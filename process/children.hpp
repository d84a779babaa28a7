#pragma once

#include <chrono>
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
};

struct Exit {
  bool clean;
  /// Such as "exited with status 1".
  std::string how;
};

/// Every descendant of this process, those that left their parent or process group included.
/// There is one of these in a program, used from its main thread.
class Children {
 public:
  explicit Children(Loop& loop);
  ~Children();

  /// Throws std::system_error if the program cannot be started.
  void spawn(const Command& command, std::function<void(Exit)> on_exit);

  /// Asks the children to end, then kills all that is left. No `on_exit` is called any more.
  void end_all(std::chrono::milliseconds grace);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace baton::process
