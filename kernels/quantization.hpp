#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>

#include "kernels/dtype.hpp"

// All matrices here are contiguous and row-major. docs/kernels.md gives the formulas.
namespace baton::kernels {

struct Extent {
  std::uint64_t rows;
  std::uint64_t columns;
};

/// A linear layer's matrix, of bfloat16, float16 or float32.
struct Weight {
  const std::byte* data;
  DType dtype;
  std::uint64_t rows;
  std::uint64_t columns;
};

/// The pack-quantized format of compressed-tensors.
struct IntScheme {
  unsigned bits;
  /// Absent for one scale per row.
  std::optional<std::uint64_t> group_size;
  bool symmetric;
};

struct IntQuantization {
  Weight weight;
  IntScheme scheme;
  /// int32.
  std::byte* packed;
  /// The weight's dtype.
  std::byte* scales;
  /// int32. Unused if symmetric.
  std::byte* zero_points;
};

struct IntShapes {
  Extent packed;
  Extent scales;
  Extent zero_points;
};

struct Fp8Scheme {
  /// Absent for one scale for the whole weight.
  std::optional<Extent> block;
  /// Rounds each block's scale up to a power of two.
  bool ue8m0;
};

struct Fp8Quantization {
  Weight weight;
  Fp8Scheme scheme;
  /// float8_e4m3, in the weight's shape.
  std::byte* codes;
  /// float32.
  std::byte* scales;
};

/// Why such a weight cannot take the scheme, with the numbers; nothing if it can. Its data is not read.
std::optional<std::string> quantization_obstacle(const Weight& weight, const IntScheme& scheme);
std::optional<std::string> quantization_obstacle(const Weight& weight, const Fp8Scheme& scheme);

// The functions below need a weight and scheme with no obstacle.

/// The part of the weight that shares a scale. It is no larger than the weight, and never empty.
Extent unit_of(const Weight& weight, const IntScheme& scheme);
Extent unit_of(const Weight& weight, const Fp8Scheme& scheme);

IntShapes output_shapes(const Weight& weight, const IntScheme& scheme);
Extent scale_shape(const Weight& weight, const Fp8Scheme& scheme);

/// A weight holds a NaN or an infinity, or values so large that a scale overflows.
class UnquantizableWeight : public std::domain_error {
 public:
  /// Searches the weight, which is in host memory, for its first non-finite or else its largest value.
  static UnquantizableWeight locate(std::size_t item, const Weight& weight);

  std::size_t item;
  std::uint64_t row;
  std::uint64_t column;
  /// Such as "a NaN".
  std::string fault;

 private:
  UnquantizableWeight(std::size_t item, std::uint64_t row, std::uint64_t column, std::string_view fault);
};

}  // namespace baton::kernels
