#pragma once

#include <unordered_map>

#include "worker/server/dialect.hpp"

namespace baton::worker::server::sglang {

/// The whole model as a folder with one safetensors file. The file is memory without a name, which the folder
/// links to through /proc, so that it goes with this process however that ends.
class RamCheckpoint {
 public:
  explicit RamCheckpoint(const Loading& loading);
  RamCheckpoint(const RamCheckpoint&) = delete;
  RamCheckpoint& operator=(const RamCheckpoint&) = delete;
  ~RamCheckpoint();

  /// Copies the window's tensors from the buffer.
  void add(const weights::Window& window);
  const std::filesystem::path& folder() const { return loading_.scratch; }

 private:
  const Loading& loading_;
  /// In the file, by target.
  std::unordered_map<std::size_t, std::uint64_t> offsets_;
  std::unique_ptr<memory::Region> memory_;
  memory::Descriptor file_;
};

}  // namespace baton::worker::server::sglang
