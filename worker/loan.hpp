#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "protocol/messages.hpp"

namespace baton::worker {

/// A trainer's tensors where they lie, in memory that it shares. The worker can only read them.
class Loan {
 public:
  /// Null unless all of them are in such memory, and this process can map it.
  static std::shared_ptr<const Loan> of(std::span<const protocol::OfferedTensor> tensors);

  Loan() = default;
  Loan(const Loan&) = delete;
  Loan& operator=(const Loan&) = delete;
  ~Loan();

  /// Throws std::out_of_range for bytes past the end of the tensor's memory.
  const std::byte* address_of(std::size_t tensor, std::uint64_t offset, std::uint64_t bytes) const;

 private:
  using Bytes = std::span<const std::byte>;

  Bytes map(const protocol::SharedPlace& place);

  std::map<std::pair<std::string, std::uint64_t>, Bytes> files_;
  /// From each tensor's start to the end of its file.
  std::vector<Bytes> tensors_;
};

}  // namespace baton::worker
