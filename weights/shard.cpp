#include "weights/shard.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>

namespace baton::weights {
namespace {

/// What GPU matrix libraries want of a weight's address.
constexpr std::uint64_t kArrayAlignment = 256;

/// The matrices that a parameter is dealt out in. They are of one extent, and none spans two experts.
std::uint64_t matrices_in(const Parameter& parameter) {
  if (parameter.scheme) {
    return parameter.tensors.count;
  }
  return parameter.role ? parameter.matrix.rows / projection_of(parameter).rows : 1;
}

Extent matrix_extent(const Parameter& parameter) {
  return {parameter.matrix.rows / matrices_in(parameter), parameter.matrix.columns};
}

void require_cuttable(const Parameter& parameter, const Cut& cut) {
  if (matrix_extent(parameter).rows != projection_of(parameter).rows) {
    throw CannotShard(name_of(cut.group),
                      fmt::format("{} cannot be cut: its {} quantized tensors are not its projections",
                                  parameter.name, parameter.tensors.count));
  }
}

void require_separable(const Parameter& parameter, std::uint64_t experts) {
  if (parameter.tensors.shape.front() != experts || matrices_in(parameter) % experts != 0) {
    throw CannotShard("ep", fmt::format("{} does not fall into the {} experts of the first MoE layer",
                                        parameter.name, experts));
  }
}

bool cut_alike(const std::optional<Cut>& first, const std::optional<Cut>& second, const Parallel& parallel) {
  const auto size = [&](const std::optional<Cut>& cut) { return cut ? parallel.size_of(cut->group) : 1; };
  return size(first) == size(second);
}

Range widened(Range range, std::uint64_t step, std::uint64_t limit) {
  const std::uint64_t start = range.start / step * step;
  return range.size == 0 ? range : Range{start, std::min(round_up(range.end(), step), limit) - start};
}

/// A name up to its first number, such as "model.layers.3", or all of it.
std::string_view layer_of(std::string_view name) {
  std::size_t dot = name.find('.');
  while (dot != std::string_view::npos && name.find_first_of("0123456789", dot) != dot + 1) {
    dot = name.find('.', dot + 1);
  }
  return dot == std::string_view::npos ? name : name.substr(0, name.find('.', dot + 1));
}

}  // namespace

Box held_box(const HeldParameter& held) {
  Box box = Box::whole(matrix_extent(*held.parameter));
  if (held.cut) {
    (held.cut->axis == Axis::rows ? box.rows : box.columns) = held.cut->range;
  }
  return box;
}

Box quantized_box(const HeldParameter& held) {
  const Extent whole = held.parameter->tensor_extent();
  const Extent grain = grain_of(held.parameter->scheme.value(), whole);
  const Box box = held_box(held);
  return {widened(box.rows, grain.rows, whole.rows), widened(box.columns, grain.columns, whole.columns)};
}

Shard::Shard(const Manifest& manifest, const Parallel& parallel, int rank)
    : manifest_(manifest), parallel_(parallel), rank_(rank) {
  const std::uint64_t experts = manifest.experts();
  if (parallel.ep > 1 && experts == 0) {
    throw CannotShard("ep", fmt::format("the model has no fused experts to deal to {} ranks", parallel.ep));
  }
  experts_ = parallel.experts_of(rank, experts);
  for (const Parameter& parameter : manifest.parameters()) {
    if (parameter.role && parallel.ep > 1) {
      require_separable(parameter, experts);
    }
    const auto cut_under = [&](const std::string& name) {
      return cut_of(parameter, name, manifest.architecture(), parallel, rank);
    };
    const auto cut = cut_under(parameter.name);
    const std::size_t first = parameters_.size();
    hold(parameter, {parameter.name}, cut);
    for (const std::string& alias : parameter.aliases) {
      if (cut_alike(cut, cut_under(alias), parallel)) {
        parameters_[first].names.push_back(alias);
      } else {
        hold(parameter, {alias}, cut_under(alias));
      }
    }
  }
}

Shard Shard::in_windows(const Manifest& manifest, std::uint64_t window_bytes) {
  Shard shard(manifest, Parallel{}, 0);
  shard.arena_bytes_ = 0;
  std::size_t window = 0;
  std::uint64_t window_start = 0;
  for (auto first = shard.parameters_.begin(); first != shard.parameters_.end();) {
    const std::span layer(first, std::find_if(first, shard.parameters_.end(), [&](const HeldParameter& held) {
                            return layer_of(held.names.front()) != layer_of(first->names.front());
                          }));
    const std::uint64_t start = first->arrays.front().offset;
    const std::uint64_t end = layer.back().arrays.back().offset + layer.back().arrays.back().bytes();
    if (start > window_start && end - window_start > window_bytes) {
      window_start = start;
      ++window;
    }
    for (HeldParameter& held : layer) {
      held.window = window;
      for (StoredArray& array : held.arrays) {
        array.offset -= window_start;
      }
    }
    shard.arena_bytes_ = std::max(shard.arena_bytes_, end - window_start);
    first += std::ssize(layer);
  }
  return shard;
}

void Shard::hold(const Parameter& parameter, std::vector<std::string> names, const std::optional<Cut>& cut) {
  HeldParameter held{&parameter, std::move(names), cut, parameter.tensors.shape};
  const std::uint64_t all = matrices_in(parameter);
  std::uint64_t own = all;
  if (parameter.role && parallel_.ep > 1) {
    own = all / held.shape.front() * experts_.size();
    held.shape.front() = experts_.size();
  }
  if (cut) {
    require_cuttable(parameter, *cut);
    std::uint64_t& features =
        cut->axis == Axis::columns ? held.shape.back() : held.shape[parameter.role ? 1 : 0];
    features = cut->range.size * (parameter.role == kernels::Role::w13 ? 2 : 1);
  }
  const Box box = held_box(held);
  if (!parameter.scheme) {
    add_array(held, "weight", parameter.dtype, own, box.extent());
  } else {
    for (const Output& output : outputs_of(*parameter.scheme, parameter.dtype, parameter.tensor_extent())) {
      add_array(held, output.suffix, output.dtype, held.arrays.empty() ? own : all,
                output.part_for(box).extent());
    }
    if (std::holds_alternative<kernels::IntScheme>(*parameter.scheme)) {
      add_array(held, kShapeSuffix, kernels::DType::int64, all, {1, 2});
    }
  }
  parameters_.push_back(std::move(held));
}

void Shard::add_array(HeldParameter& held, std::string_view suffix, kernels::DType dtype, std::uint64_t count,
                      Extent extent) {
  held.arrays.push_back({suffix, dtype, count, extent, round_up(arena_bytes_, kArrayAlignment)});
  arena_bytes_ = held.arrays.back().offset + held.arrays.back().bytes();
}

std::uint64_t Shard::bytes() const {
  std::uint64_t bytes = 0;
  for (const HeldParameter& held : parameters_) {
    for (const StoredArray& array : held.arrays) {
      bytes += array.bytes();
    }
  }
  return bytes;
}

std::uint64_t Shard::elements_from_trainer() const {
  std::uint64_t elements = 0;
  for (const HeldParameter& held : parameters_) {
    elements += held.arrays.front().count *
                (held.parameter->scheme ? quantized_box(held) : held_box(held)).elements();
  }
  return elements;
}

std::uint64_t Shard::bytes_from_siblings() const {
  std::uint64_t bytes = 0;
  for (const HeldParameter& held : parameters_) {
    for (const StoredArray& array : held.arrays) {
      bytes +=
          array.suffix == kShapeSuffix ? 0 : (array.count - held.arrays.front().count) * array.matrix_bytes();
    }
  }
  return bytes;
}

std::vector<Box> Shard::boxes_of(const HeldParameter& held) const {
  const Parameter& parameter = *held.parameter;
  const std::uint64_t height = matrix_extent(parameter).rows;
  const bool dealt = parameter.role && parallel_.ep > 1;
  std::vector<Box> boxes(held.arrays.front().count, held_box(held));
  for (std::size_t slot = 0; slot < boxes.size(); ++slot) {
    const std::uint64_t each = dealt ? boxes.size() / experts_.size() : 0;
    boxes[slot].rows.start += height * (dealt ? experts_[slot / each] * each + slot % each : slot);
  }
  return boxes;
}

}  // namespace baton::weights
