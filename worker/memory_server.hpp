#pragma once

#include <memory>
#include <string>

#include "memory/handover.hpp"
#include "process/loop.hpp"

namespace baton::worker {

/// Hands the worker's buffers to those who ask for them by name.
class MemoryServer {
 public:
  /// Replaces the socket that an earlier worker has left at `path`.
  MemoryServer(process::Loop& loop, std::string path);
  ~MemoryServer();

  const std::string& path() const { return path_; }

  void offer(const std::string& name, memory::SharedMemory memory);
  bool offers(const std::string& name) const;
  /// Closes the descriptor, which would otherwise keep the memory alive.
  void withdraw(const std::string& name);

 private:
  struct State;
  std::string path_;
  std::unique_ptr<State> state_;
};

}  // namespace baton::worker
