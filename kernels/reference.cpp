// The definitions, one element at a time. The other back ends are tested against these.
#include <algorithm>
#include <array>
#include <cstring>

#include "kernels/blocked.hpp"
#include "kernels/checks.hpp"
#include "kernels/digest.hpp"
#include "kernels/floats.hpp"
#include "kernels/kernels.hpp"
#include "kernels/scales.hpp"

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

template <DType kDType>
Spread spread_of(const Weight& weight, std::uint64_t top, std::uint64_t left, Extent unit) {
  Spread spread;
  for (std::uint64_t row = top; row < std::min(top + unit.rows, weight.rows); ++row) {
    for (std::uint64_t column = left; column < std::min(left + unit.columns, weight.columns); ++column) {
      spread.include(read<kDType>(weight.data, row * weight.columns + column));
    }
  }
  return spread;
}

/// Fields are put in ascending order, so a word's first one clears it.
void put_field(std::byte* words, std::uint64_t word, std::uint64_t field, unsigned bits, float value) {
  const float offset = int_offset(bits);
  const auto stored =
      static_cast<std::uint32_t>(std::nearbyint(std::clamp(value, -offset, offset - 1)) + offset);
  std::uint32_t& target = reinterpret_cast<std::uint32_t*>(words)[word];
  target = (field == 0 ? 0 : target) | stored << (bits * field);
}

template <DType kDType>
bool quantize_one(const IntQuantization& item) {
  const auto& [weight, scheme, packed, scales, zero_points] = item;
  const Extent unit = unit_of(weight, scheme);
  const IntShapes shapes = output_shapes(weight, scheme);
  const unsigned per_word = 32 / scheme.bits;
  for (std::uint64_t row = 0; row < weight.rows; ++row) {
    for (std::uint64_t j = 0; j < shapes.scales.columns; ++j) {
      const std::uint64_t left = j * unit.columns;
      const auto [scale, zero_point] =
          int_group<kDType>(spread_of<kDType>(weight, row, left, unit), scheme.bits, scheme.symmetric);
      if (!is_finite(scale)) {
        return false;
      }
      write<kDType>(scales, row * shapes.scales.columns + j, scale);
      if (!scheme.symmetric) {
        put_field(zero_points, row / per_word * shapes.scales.columns + j, row % per_word, scheme.bits,
                  zero_point);
      }
      for (std::uint64_t column = left; column < left + unit.columns; ++column) {
        const float quotient =
            round_to<kDType>(read<kDType>(weight.data, row * weight.columns + column) / scale);
        put_field(packed, row * shapes.packed.columns + column / per_word, column % per_word, scheme.bits,
                  round_to<kDType>(quotient + zero_point));
      }
    }
  }
  return true;
}

template <DType kDType>
bool quantize_one(const Fp8Quantization& item) {
  const auto& [weight, scheme, codes, scales] = item;
  const Extent unit = unit_of(weight, scheme);
  const Extent units = scale_shape(weight, scheme);
  for (std::uint64_t i = 0; i < units.rows * units.columns; ++i) {
    const Spread spread =
        spread_of<kDType>(weight, i / units.columns * unit.rows, i % units.columns * unit.columns, unit);
    const float scale = fp8_scale<kDType>(spread.peak(), scheme.ue8m0);
    if (!is_finite(scale)) {
      return false;
    }
    write<DType::float32>(scales, i, scale);
  }
  for (std::uint64_t i = 0; i < weight.rows * weight.columns; ++i) {
    const std::uint64_t block =
        i / weight.columns / unit.rows * units.columns + i % weight.columns / unit.columns;
    const float quotient = read<kDType>(weight.data, i) / read<DType::float32>(scales, block);
    codes[i] = std::byte{to_fp8(scheme.block ? quotient : round_to<kDType>(quotient))};
  }
  return true;
}

template <class Item>
void quantize(std::span<const Item> items) {
  check(items);
  for (std::size_t i = 0; i < items.size(); ++i) {
    const Item& item = items[i];
    if (!with_float_type(item.weight.dtype, [&]<DType kDType>() { return quantize_one<kDType>(item); })) {
      throw UnquantizableWeight::locate(i, item.weight);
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

  void quantize_int(std::span<const IntQuantization> items) override { quantize(items); }
  void quantize_fp8(std::span<const Fp8Quantization> items) override { quantize(items); }
};

}  // namespace

std::unique_ptr<Kernels> make_reference_kernels() { return std::make_unique<ReferenceKernels>(); }

}  // namespace baton::kernels
