#pragma once

#include <memory>
#include <string>

#include "memory/descriptor.hpp"
#include "process/loop.hpp"

namespace baton::worker {

/// Hands memory to the engine and the trainer over a Unix socket, as ZeroMQ cannot carry a descriptor.
class MemoryServer {
 public:
  MemoryServer(process::Loop& loop, std::string path);
  ~MemoryServer();

  const std::string& path() const { return path_; }

  void offer(const std::string& name, memory::Descriptor shared, std::uint64_t size);
  /// Closes the descriptor, which would otherwise keep the memory alive.
  void withdraw(const std::string& name);

 private:
  struct State;
  std::string path_;
  std::unique_ptr<State> state_;
};

}  // namespace baton::worker
