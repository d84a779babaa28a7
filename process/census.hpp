#pragma once

#include <sys/types.h>

#include <functional>
#include <vector>

namespace baton::process {

struct Process {
  pid_t pid;
  pid_t parent;
  /// It has ended, or its main thread has, and its parent has yet to collect it.
  bool zombie;
};

using Processes = std::vector<Process>;

/// Every process on this machine.
Processes take_census();

/// Those that are `chosen`, and all their descendants.
Processes families(const Processes& everyone, const std::function<bool(const Process&)>& chosen);

void kill_all(const Processes& processes);

}  // namespace baton::process
