#include "weights/working_memory.hpp"

namespace baton::weights {

using kernels::Layout;

std::uint64_t workbench_bytes(const Shard& shard, std::uint64_t bucket_bytes) {
  std::uint64_t bytes = 0;
  for (const HeldParameter& held : shard.parameters()) {
    if (held.parameter->scheme) {
      bytes = std::max({bytes, bucket_bytes, band_bytes(held, least_band_rows(held))});
    }
  }
  return bytes == 0 ? 0 : shape_table_bytes(shard) + bytes;
}

std::uint64_t shape_table_bytes(const Shard& shard) {
  return round_up(shard.parameters().size() * sizeof(Extent), kWorkAlignment);
}

std::uint64_t band_bytes(const HeldParameter& held, std::uint64_t rows) {
  const Parameter& parameter = *held.parameter;
  const Box band{{0, rows}, quantized_box(held).columns};
  std::uint64_t bytes = room_for(band, parameter.dtype);
  for (const Output& output :
       outputs_of(parameter.scheme.value(), parameter.dtype, parameter.tensor_extent())) {
    bytes += room_for(output.part_for(band), output.dtype);
  }
  return bytes;
}

std::uint64_t least_band_rows(const HeldParameter& held) {
  const Extent whole = held.parameter->tensor_extent();
  return std::min(grain_of(held.parameter->scheme.value(), whole).rows, whole.rows);
}

std::optional<Turning> turning_of(const HeldParameter& held, Layout moe_layout) {
  const StoredArray& payload = held.arrays.front();
  if (payload.suffix == kPackedSuffix) {
    // The transposed layout is the same for either role.
    const kernels::ExpertShape words{kernels::Role::w2, payload.dtype, payload.extent.rows,
                                     payload.extent.columns};
    return Turning{words, Layout::transposed, payload.count};
  }
  if (held.parameter->scheme || !held.parameter->role || moe_layout == Layout::canonical) {
    return std::nullopt;
  }
  return Turning{
      {*held.parameter->role, payload.dtype, held.shape[1], held.shape[2]}, moe_layout, held.shape[0]};
}

std::uint64_t scratch_bytes(const Shard& shard, Layout moe_layout, std::uint64_t bucket_bytes) {
  std::uint64_t largest = 0;
  for (const HeldParameter& held : shard.parameters()) {
    if (const auto turning = turning_of(held, moe_layout); turning && turning->count > 0) {
      largest = std::max(largest, turning->matrix_bytes());
    }
  }
  return largest == 0 ? 0 : std::max(largest, std::min(bucket_bytes, shard.arena_bytes()));
}

}  // namespace baton::weights
