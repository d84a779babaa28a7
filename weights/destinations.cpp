#include "weights/destinations.hpp"

#include <utility>

#include "kernels/kernels.hpp"
#include "weights/working_memory.hpp"

namespace baton::weights {
namespace {

std::vector<Box> joined(const std::vector<Box>& boxes) {
  std::vector<Box> longer;
  for (const Box& box : boxes) {
    if (!longer.empty() && longer.back().rows.end() == box.rows.start) {
      longer.back().rows.size += box.rows.size;
    } else {
      longer.push_back(box);
    }
  }
  return longer;
}

class Builder {
 public:
  Builder(Destinations& result, const Shard& shard, std::uint64_t bucket_bytes)
      : result_(result),
        shard_(shard),
        tensors_(shard.manifest().tensors()),
        bench_start_(shape_table_bytes(shard)),
        bench_end_(workbench_bytes(shard, bucket_bytes)),
        bench_used_(bench_end_),
        owners_(shard.manifest().experts()) {
    const int size = shard.parallel().ep;
    for (int rank = shard.rank() / size * size; rank < (shard.rank() / size + 1) * size; ++rank) {
      for (const std::uint64_t expert : shard.parallel().experts_of(rank, owners_.size())) {
        owners_[expert] = rank;
      }
    }
  }

  void enter(std::size_t window) {
    if (window != result_.rounds.back().window) {
      plain_round_ = result_.rounds.size();
      result_.rounds.push_back({.window = window});
      bench_used_ = bench_end_;
    }
  }

  void add_plain(const HeldParameter& held) {
    const Parameter& parameter = *held.parameter;
    const Content content = parameter.role ? Content::expert_weight : Content::other;
    std::uint64_t offset = held.arrays.front().offset;
    std::size_t tensor = parameter.tensors.first;
    for (const Box& box : joined(shard_.boxes_of(held))) {
      for (Range rest = box.rows; rest.size > 0;) {
        while (tensors_[tensor].rows.end() <= rest.start) {
          ++tensor;
        }
        const Box part{overlap(rest, tensors_[tensor].rows), box.columns};
        const std::size_t target = add_target(
            {tensors_[tensor].name, parameter.dtype, part.elements(), Place::arena, offset, content});
        result_.rounds[plain_round_].needs.push_back({tensor, part, target});
        offset = result_.targets.back().end();
        rest = {part.rows.end(), rest.size - part.rows.size};
      }
    }
  }

  void add_quantized(const HeldParameter& held) {
    const TensorRun& run = held.parameter->tensors;
    const bool dealt = held.parameter->role && shard_.parallel().ep > 1;
    const std::size_t first_shared = result_.shared_arrays.size();
    std::ranges::copy_if(held.arrays, std::back_inserter(result_.shared_arrays),
                         [&](const StoredArray& array) {
                           return dealt && &array != &held.arrays.front() && array.suffix != kShapeSuffix;
                         });
    std::uint64_t slot = 0;
    for (std::size_t index = 0; index < run.count; ++index) {
      const int owner = dealt ? owners_[index / (run.count / owners_.size())] : shard_.rank();
      const std::size_t payload = result_.targets.size();
      if (owner == shard_.rank()) {
        add_stored(held, held.arrays.front(), index, slot++);
      }
      for (std::size_t array = 1; array < held.arrays.size(); ++array) {
        const std::size_t target = add_stored(held, held.arrays[array], index, index);
        const std::uint64_t elements = result_.targets[target].elements;
        if (held.arrays[array].suffix == kShapeSuffix) {
          result_.shape_moves.push_back(
              {result_.shape_table.size() * sizeof(Extent), {0, 0, elements}, target});
        } else if (owner != shard_.rank()) {
          result_.sibling_needs.push_back({owner, first_shared + array - 1, index * elements, target});
        }
      }
      if (owner == shard_.rank()) {
        add_bands(held, run.first + index, payload);
      }
    }
    result_.shape_table.push_back(held.parameter->tensor_extent());
  }

 private:
  std::size_t add_target(Target target) {
    target.key = kernels::digest_key(target.name);
    target.window = result_.rounds.back().window;
    result_.targets.push_back(std::move(target));
    return result_.targets.size() - 1;
  }

  std::size_t add_stored(const HeldParameter& held, const StoredArray& array, std::size_t index,
                         std::uint64_t slot) {
    const std::string& weight = tensors_[held.parameter->tensors.first + index].name;
    const Content of_expert =
        &array == &held.arrays.front() ? Content::expert_weight : Content::expert_scales;
    return add_target({weight.substr(0, weight.rfind('.') + 1).append(array.suffix), array.dtype,
                       array.extent.rows * array.extent.columns, Place::arena,
                       array.offset + slot * array.matrix_bytes(),
                       held.parameter->role ? of_expert : Content::other, array.extent});
  }

  /// The scheme's outputs go to the targets from `first_output` on.
  void add_bands(const HeldParameter& held, std::size_t tensor, std::size_t first_output) {
    const Box box = quantized_box(held);
    const std::uint64_t least = least_band_rows(held);
    const std::uint64_t most = (bench_end_ - bench_start_) / band_bytes(held, least) * least;
    for (std::uint64_t row = box.rows.start; row < box.rows.end(); row += most) {
      add_band(held, tensor, {overlap({row, most}, box.rows), box.columns}, first_output);
    }
  }

  void add_band(const HeldParameter& held, std::size_t tensor, const Box& box, std::size_t output_target) {
    const Parameter& parameter = *held.parameter;
    if (bench_used_ + band_bytes(held, box.rows.size) > bench_end_) {
      result_.rounds.push_back({.window = held.window});
      bench_used_ = bench_start_;
    }
    Band band{add_target({tensors_[tensor].name, parameter.dtype, box.elements(), Place::workbench,
                          take_room(box, parameter.dtype),
                          parameter.role ? Content::expert_weight : Content::other}),
              *parameter.scheme, box};
    for (const Output& output : outputs_of(band.scheme, parameter.dtype, parameter.tensor_extent())) {
      const Box made = output.part_for(box);
      const Box kept = output.part_for(held_box(held));
      band.outputs.push_back(take_room(made, output.dtype));
      band.moves.push_back({band.outputs.back(), Runs::of(overlap(made, kept), made, kept), output_target++});
    }
    const Range rows{tensors_[tensor].rows.start + box.rows.start, box.rows.size};
    result_.rounds.back().needs.push_back({tensor, {rows, box.columns}, band.target});
    result_.rounds.back().bands.push_back(std::move(band));
  }

  std::uint64_t take_room(const Box& box, kernels::DType dtype) {
    return std::exchange(bench_used_, bench_used_ + room_for(box, dtype));
  }

  Destinations& result_;
  const Shard& shard_;
  const std::vector<Tensor>& tensors_;
  std::uint64_t bench_start_;
  std::uint64_t bench_end_;
  std::uint64_t bench_used_;
  std::size_t plain_round_ = 0;
  /// For each expert, the rank in this one's group that holds it.
  std::vector<int> owners_;
};

}  // namespace

Destinations::Destinations(const Shard& shard, std::uint64_t bucket_bytes)
    : manifest(shard.manifest()), rounds(1) {
  Builder builder(*this, shard, bucket_bytes);
  for (const HeldParameter& held : shard.parameters()) {
    builder.enter(held.window);
    held.parameter->scheme ? builder.add_quantized(held) : builder.add_plain(held);
  }
}

}  // namespace baton::weights
