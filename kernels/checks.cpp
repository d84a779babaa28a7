#include "kernels/checks.hpp"

#include <fmt/core.h>

#include <stdexcept>

namespace baton::kernels {
namespace {

// Far above any device's memory, and low enough that no size derived from it overflows.
constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 48;

struct Buffer {
  std::string_view name;
  const std::byte* address;
  std::uint64_t elements;
  DType dtype;

  std::uintptr_t begin() const { return reinterpret_cast<std::uintptr_t>(address); }
  std::uintptr_t end() const { return begin() + elements * size_of(dtype); }
};

struct Item {
  std::string_view kind;
  std::size_t index;

  [[noreturn]] void refuse(std::string_view reason) const {
    throw std::invalid_argument(fmt::format("{} {}: {}", kind, index, reason));
  }

  std::uint64_t area(std::uint64_t rows, std::uint64_t columns) const {
    if (columns != 0 && rows > kMaxElements / columns) {
      refuse(fmt::format("{} x {} elements exceed the limit of 2^48", rows, columns));
    }
    return rows * columns;
  }

  void require_usable(const Buffer& buffer) const {
    if (area(buffer.elements, 1) == 0) {
      return;
    }
    if (buffer.address == nullptr) {
      refuse(fmt::format("the {} address is null", buffer.name));
    }
    if (buffer.begin() % size_of(buffer.dtype) != 0) {
      refuse(fmt::format("the {} address is not aligned for {}", buffer.name, name_of(buffer.dtype)));
    }
  }

  void require_output(const Buffer& output, const Buffer& input) const {
    require_usable(output);
    if (output.begin() < input.end() && input.begin() < output.end()) {
      refuse(fmt::format("the {} overlaps the {}", output.name, input.name));
    }
  }
};

}  // namespace

void check(std::span<const Transfer> transfers, std::span<const TransferDigests> digests) {
  if (!digests.empty() && digests.size() != transfers.size()) {
    throw std::invalid_argument(
        fmt::format("there is room for {} digests, but {} transfers", digests.size(), transfers.size()));
  }
  for (Item item{"transfer", 0}; item.index < transfers.size(); ++item.index) {
    const Transfer& transfer = transfers[item.index];
    if (!can_convert(transfer.from, transfer.to)) {
      item.refuse(fmt::format("cannot convert {} to {}", name_of(transfer.from), name_of(transfer.to)));
    }
    const Buffer source{"source", transfer.source, transfer.elements, transfer.from};
    item.require_usable(source);
    if (transfer.destination != nullptr) {
      item.require_output({"destination", transfer.destination, transfer.elements, transfer.to}, source);
    }
  }
}

void check(std::span<const Relayout> matrices) {
  for (Item item{"matrix", 0}; item.index < matrices.size(); ++item.index) {
    const Relayout& matrix = matrices[item.index];
    if (const auto obstacle = layout_obstacle(matrix.shape, matrix.layout)) {
      item.refuse(*obstacle);
    }
    const std::uint64_t elements = item.area(matrix.shape.rows, matrix.shape.columns);
    const Buffer source{"source", matrix.source, elements, matrix.shape.dtype};
    item.require_usable(source);
    item.require_output({"destination", matrix.destination, elements, matrix.shape.dtype}, source);
  }
}

}  // namespace baton::kernels
