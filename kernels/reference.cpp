// The definitions, one element at a time. The other back ends are tested against these.
#include <array>
#include <cstring>

#include "kernels/blocked.hpp"
#include "kernels/checks.hpp"
#include "kernels/digest.hpp"
#include "kernels/floats.hpp"
#include "kernels/kernels.hpp"

namespace baton::kernels {
namespace {

Digest digest_of(std::span<const std::byte> bytes, std::uint64_t key, std::uint64_t position) {
  Digest sum = 0;
  for (const std::byte byte : bytes) {
    const std::uint64_t value = std::to_integer<std::uint64_t>(byte) << (8 * (position % 4));
    sum += value * word_factor(position % kDigestBlockBytes / 4) *
           block_factor(key, position / kDigestBlockBytes);
    ++position;
  }
  return sum;
}

void convert(std::span<const std::byte> element, DType from, DType to, std::byte* result) {
  if (from == to) {
    std::memcpy(result, element.data(), element.size());
    return;
  }
  float wide = 0;
  std::uint16_t narrow = 0;
  if (to == DType::bfloat16) {
    std::memcpy(&wide, element.data(), sizeof wide);
    narrow = to_bfloat16(wide);
    std::memcpy(result, &narrow, sizeof narrow);
  } else {
    std::memcpy(&narrow, element.data(), sizeof narrow);
    wide = from_bfloat16(narrow);
    std::memcpy(result, &wide, sizeof wide);
  }
}

TransferDigests transfer_one(const Transfer& transfer) {
  const std::size_t from_size = size_of(transfer.from);
  const std::size_t to_size = size_of(transfer.to);
  TransferDigests digests{};
  for (std::uint64_t i = 0; i < transfer.elements; ++i) {
    const std::span element(transfer.source + i * from_size, from_size);
    std::array<std::byte, 8> converted{};
    convert(element, transfer.from, transfer.to, converted.data());
    digests.read += digest_of(element, transfer.key, (transfer.position + i) * from_size);
    digests.converted +=
        digest_of(std::span(converted).first(to_size), transfer.key, (transfer.position + i) * to_size);
    if (transfer.destination != nullptr) {
      std::memcpy(transfer.destination + i * to_size, converted.data(), to_size);
    }
  }
  return digests;
}

std::uint64_t canonical_index(const ExpertShape& shape, Layout layout, std::uint64_t runtime_index) {
  if (layout == Layout::canonical) {
    return runtime_index;
  }
  if (layout == Layout::transposed) {
    return runtime_index % shape.rows * shape.columns + runtime_index / shape.rows;
  }
  const std::uint64_t piece = runtime_index / kPieceElements;
  const std::uint64_t column = piece / shape.rows * kPieceElements + runtime_index % kPieceElements;
  return canonical_row(shape.role, shape.rows, piece % shape.rows) * shape.columns + column;
}

void relayout(std::span<const Relayout> matrices, Direction direction) {
  check(matrices);
  for (const Relayout& matrix : matrices) {
    const std::size_t size = size_of(matrix.shape.dtype);
    for (std::uint64_t runtime = 0; runtime < matrix.shape.rows * matrix.shape.columns; ++runtime) {
      const std::uint64_t canonical = canonical_index(matrix.shape, matrix.layout, runtime);
      const auto [from, to] =
          direction == Direction::to_runtime ? std::pair(canonical, runtime) : std::pair(runtime, canonical);
      std::memcpy(matrix.destination + to * size, matrix.source + from * size, size);
    }
  }
}

class ReferenceKernels final : public Kernels {
 public:
  void transfer(std::span<const Transfer> transfers, std::span<TransferDigests> digests, Reuse) override {
    check(transfers, digests);
    for (std::size_t i = 0; i < transfers.size(); ++i) {
      const TransferDigests result = transfer_one(transfers[i]);
      if (!digests.empty()) {
        digests[i] = result;
      }
    }
  }

  void to_runtime(std::span<const Relayout> matrices) override { relayout(matrices, Direction::to_runtime); }

  void to_canonical(std::span<const Relayout> matrices) override {
    relayout(matrices, Direction::to_canonical);
  }
};

}  // namespace

std::unique_ptr<Kernels> make_reference_kernels() { return std::make_unique<ReferenceKernels>(); }

}  // namespace baton::kernels
