#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "memory/descriptor.hpp"

namespace baton::memory {

bool built_with_cuda();

/// The size of each visible GPU. Empty without a driver or the toolkit.
std::vector<std::uint64_t> gpu_memory();

/// The N of "cuda:N", or nothing for "cpu".
std::optional<int> cuda_ordinal(std::string_view device);

/// A range of addresses that stays the same while the memory behind it comes and goes.
///
/// The system takes memory back only when every process has released its mapping and closed its descriptor.
class Region {
 public:
  virtual ~Region() = default;

  virtual std::byte* data() const = 0;
  virtual std::size_t size() const = 0;

  /// Maps new memory, and returns the descriptor by which other processes import it.
  virtual Descriptor allocate() = 0;
  virtual void import_from(const Descriptor& shared) = 0;
  /// Unmaps the memory, if there is any. Touching the addresses then faults.
  virtual void release() = 0;
  /// Puts the memory in reserve, and maps at its addresses what was in reserve. Either may be none. The time
  /// hardly depends on the size.
  virtual void exchange() = 0;

  /// Copies to and from the caller's host memory.
  virtual void read(std::size_t offset, std::span<std::byte> into) const = 0;
  virtual void write(std::size_t offset, std::span<const std::byte> from) = 0;
};

/// Reserves at least `size` bytes of addresses, with no memory behind them yet.
std::unique_ptr<Region> reserve_region(std::string_view device, std::size_t size);

}  // namespace baton::memory
