#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "memory/descriptor.hpp"

namespace baton::memory {

/// Host memory that processes share as a nameless file. Only what has been written takes room. It is not
/// mapped, so a shortage, or a change of size by another process, is an exception and never a signal.
class SharedFile {
 public:
  SharedFile();
  explicit SharedFile(Descriptor descriptor) : descriptor_(std::move(descriptor)) {}

  Descriptor share() const;

  /// Frees all that was written, and makes it this many zeros.
  void clear(std::uint64_t bytes) const;
  void read(std::uint64_t offset, std::span<std::byte> into) const;
  void write(std::uint64_t offset, std::span<const std::byte> from) const;

 private:
  Descriptor descriptor_;
};

}  // namespace baton::memory
