#include "kernels/checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <stdexcept>

#include "kernels/blocked.hpp"

namespace baton::kernels {
namespace {

// Far above any device's memory, and low enough that no size derived from it overflows.
constexpr std::uint64_t kMaxElements = std::uint64_t{1} << 48;

struct Buffer {
  std::string_view name;
  std::uintptr_t begin;
  std::uintptr_t end;
};

// A list may have tens of thousands of items, so a good one costs a few comparisons and no division.
struct Item {
  std::string_view kind;
  std::size_t index;

  template <class... Values>
  [[noreturn, gnu::cold, gnu::noinline]] void refuse(fmt::format_string<Values...> reason,
                                                     Values... values) const {
    throw std::invalid_argument(
        fmt::format("{} {}: {}", kind, index, fmt::format(reason, std::move(values)...)));
  }

  void require_none(const std::optional<std::string>& obstacle) const {
    if (obstacle) {
      refuse("{}", *obstacle);
    }
  }

  [[gnu::always_inline]] Buffer buffer(std::string_view name, const std::byte* address, DType dtype,
                                       Extent extent) const {
    std::uint64_t elements = 0;
    if (__builtin_mul_overflow(extent.rows, extent.columns, &elements) || elements > kMaxElements) {
      refuse("{} x {} elements exceed the limit of 2^48", extent.rows, extent.columns);
    }
    const auto begin = reinterpret_cast<std::uintptr_t>(address);
    if (elements != 0 && address == nullptr) {
      refuse("the {} address is null", name);
    }
    if (elements != 0 && (begin & (size_of(dtype) - 1)) != 0) {
      refuse("the {} address is not aligned for {}", name, name_of(dtype));
    }
    return {name, begin, begin + elements * size_of(dtype)};
  }

  [[gnu::always_inline]] void require_apart(const Buffer& first, const Buffer& second) const {
    if (std::max(first.begin, second.begin) < std::min(first.end, second.end)) {
      refuse("the {} overlaps the {}", second.name, first.name);
    }
  }

  void require_apart(std::initializer_list<Buffer> buffers) const {
    for (const Buffer* second = buffers.begin(); second != buffers.end(); ++second) {
      std::for_each(buffers.begin(), second, [&](const Buffer& first) { require_apart(first, *second); });
    }
  }
};

void require_room(std::size_t digests, std::size_t transfers) {
  if (digests != transfers) {
    throw std::invalid_argument(
        fmt::format("there is room for {} digests, but {} transfers", digests, transfers));
  }
}

}  // namespace

void check(std::span<const BlockedTransfer> transfers, std::span<const TransferDigests> digests) {
  require_room(digests.size(), digests.empty() ? 0 : transfers.size());
  for (Item item{"transfer", 0}; item.index < transfers.size(); ++item.index) {
    const auto& [transfer, shape, first] = transfers[item.index];
    item.require_none(layout_obstacle(shape, Layout::blocked));
    if (transfer.to != shape.dtype || !can_convert(transfer.from, transfer.to)) {
      item.refuse("cannot convert {} for a matrix of {}", name_of(transfer.from), name_of(shape.dtype));
    }
    item.require_apart(
        item.buffer("source", transfer.source, transfer.from, {transfer.elements, 1}),
        item.buffer("destination", transfer.destination, shape.dtype, {shape.rows, shape.columns}));
    if (const std::uint64_t all = shape.rows * shape.columns;
        first > all || transfer.elements > all - first) {
      item.refuse("{} elements from {} on do not fit in the matrix", transfer.elements, first);
    }
  }
}

void check(std::span<const BlockedRead> matrices, std::span<const Digest> digests) {
  require_room(digests.size(), 2 * matrices.size());
  for (Item item{"matrix", 0}; item.index < matrices.size(); ++item.index) {
    const auto& [matrix, shape, halves] = matrices[item.index];
    item.require_none(layout_obstacle(shape, Layout::blocked));
    item.buffer("source", matrix, shape.dtype, {shape.rows, shape.columns});
    if ((halves[0].position | halves[1].position) % kPieceBytes != 0) {
      item.refuse("a half does not start at a multiple of {} bytes", kPieceBytes);
    }
  }
}

void check(std::span<const Transfer> transfers, std::span<const TransferDigests> digests) {
  require_room(digests.size(), digests.empty() ? 0 : transfers.size());
  for (Item item{"transfer", 0}; item.index < transfers.size(); ++item.index) {
    const Transfer& transfer = transfers[item.index];
    if (!can_convert(transfer.from, transfer.to)) {
      item.refuse("cannot convert {} to {}", name_of(transfer.from), name_of(transfer.to));
    }
    const Extent extent{transfer.elements, 1};
    const Buffer source = item.buffer("source", transfer.source, transfer.from, extent);
    if (transfer.destination != nullptr) {
      item.require_apart(source, item.buffer("destination", transfer.destination, transfer.to, extent));
    }
  }
}

void check(std::span<const Relayout> matrices) {
  for (Item item{"matrix", 0}; item.index < matrices.size(); ++item.index) {
    const auto& [source, destination, shape, layout] = matrices[item.index];
    item.require_none(layout_obstacle(shape, layout));
    const Extent extent{shape.rows, shape.columns};
    const Buffer input = item.buffer("source", source, shape.dtype, extent);
    item.require_apart(input, item.buffer("destination", destination, shape.dtype, extent));
  }
}

void check(std::span<const IntQuantization> items) {
  for (Item item{"weight", 0}; item.index < items.size(); ++item.index) {
    const auto& [weight, scheme, packed, scales, zero_points] = items[item.index];
    item.require_none(quantization_obstacle(weight, scheme));
    const IntShapes shapes = output_shapes(weight, scheme);
    item.require_apart({item.buffer("source", weight.data, weight.dtype, {weight.rows, weight.columns}),
                        item.buffer("packed output", packed, DType::int32, shapes.packed),
                        item.buffer("scale output", scales, weight.dtype, shapes.scales),
                        item.buffer("zero point output", zero_points, DType::int32, shapes.zero_points)});
  }
}

void check(std::span<const Fp8Quantization> items) {
  for (Item item{"weight", 0}; item.index < items.size(); ++item.index) {
    const auto& [weight, scheme, codes, scales] = items[item.index];
    item.require_none(quantization_obstacle(weight, scheme));
    const Extent extent{weight.rows, weight.columns};
    item.require_apart({item.buffer("source", weight.data, weight.dtype, extent),
                        item.buffer("code output", codes, DType::float8_e4m3, extent),
                        item.buffer("scale output", scales, DType::float32, scale_shape(weight, scheme))});
  }
}

}  // namespace baton::kernels
