#pragma once

#include "weights/shard.hpp"

// What a rank needs on its device beside the arena's weights and the staging buffer.
namespace baton::weights {

inline constexpr std::uint64_t kWorkAlignment = 256;

inline std::uint64_t room_for(const Box& box, kernels::DType dtype) {
  return round_up(box.elements() * kernels::size_of(dtype), kWorkAlignment);
}

/// Each window costs a server a call, which outweighs the copy of one bucket.
inline std::uint64_t window_bytes(std::uint64_t bucket_bytes) { return 2 * bucket_bytes; }

/// Where weights are assembled and quantized. It is always held, and 0 if nothing is quantized.
std::uint64_t workbench_bytes(const Shard& shard, std::uint64_t bucket_bytes);

/// The workbench starts with a `weight_shape` for each held parameter.
std::uint64_t shape_table_bytes(const Shard& shard);

/// The workbench's memory for some rows of a quantized parameter's tensor, and for their outputs.
std::uint64_t band_bytes(const HeldParameter& held, std::uint64_t rows);

/// The fewest rows that can be quantized at a time.
std::uint64_t least_band_rows(const HeldParameter& held);

/// Matrices that finalize turns into a layout, back to back from the start of a parameter's payload.
struct Turning {
  kernels::ExpertShape shape;
  kernels::Layout layout;
  std::uint64_t count;

  std::uint64_t matrix_bytes() const { return shape.rows * shape.columns * kernels::size_of(shape.dtype); }
};

/// Packed words are transposed, and unquantized experts take `moe_layout`.
std::optional<Turning> turning_of(const HeldParameter& held, kernels::Layout moe_layout);

/// What finalize turns matrices through. It sleeps with the weights, and is 0 if nothing is turned.
std::uint64_t scratch_bytes(const Shard& shard, kernels::Layout moe_layout, std::uint64_t bucket_bytes);

}  // namespace baton::weights
