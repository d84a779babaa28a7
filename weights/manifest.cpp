#include "weights/manifest.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>
#include <numeric>
#include <stdexcept>

namespace baton::weights {
namespace {

namespace json = boost::json;

struct Tile {
  std::string name;
  Shape shape;
};

template <class T>
T member(const json::value& object, std::string_view key) {
  return json::value_to<T>(object.at(key));
}

const json::value* unless_null(const json::value& object, std::string_view key) {
  const json::value* value = object.as_object().if_contains(key);
  return value == nullptr || value->is_null() ? nullptr : value;
}

std::uint64_t elements_in(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies{});
}

/// Far above any model, and low enough that no count of bytes wraps around.
constexpr double kMaxElements = 0x1p56;

/// Adds to `elements` as if no axis were empty, since some of the axes are also multiplied alone.
Shape counted_shape(const json::value& entry, double& elements) {
  auto shape = member<Shape>(entry, "shape");
  elements += std::accumulate(shape.begin(), shape.end(), 1.0, [](double product, std::uint64_t size) {
    return product * std::max(1.0, static_cast<double>(size));
  });
  if (elements > kMaxElements) {
    throw std::invalid_argument(
        fmt::format("{} makes the model too large to count", member<std::string>(entry, "name")));
  }
  return shape;
}

Scheme parse_scheme(const json::value& entry) {
  if (entry.at("kind") == "int") {
    return kernels::IntScheme{member<unsigned>(entry, "bits"),
                              member<std::optional<std::uint64_t>>(entry, "group_size"),
                              member<bool>(entry, "symmetric")};
  }
  const auto block = member<std::optional<std::array<std::uint64_t, 2>>>(entry, "block");
  return kernels::Fp8Scheme{block ? std::optional(Extent{block->front(), block->back()}) : std::nullopt,
                            member<bool>(entry, "ue8m0")};
}

void check_quantizable(const Parameter& parameter, const std::vector<Tile>& tiles) {
  for (const Tile& tile : tiles) {
    const Extent extent = parameter.tensor_extent();
    if (tile.shape != Shape{extent.rows, extent.columns} || !tile.name.ends_with(".weight") ||
        elements_in(tile.shape) == 0) {
      throw std::invalid_argument(
          fmt::format("{} cannot be quantized: it is not a weight matrix of the shape of those fused with it",
                      tile.name));
    }
    const kernels::Weight weight{nullptr, parameter.dtype, extent.rows, extent.columns};
    const auto obstacle_to = [&](const auto& scheme) {
      return kernels::quantization_obstacle(weight, scheme);
    };
    if (const auto obstacle = std::visit(obstacle_to, *parameter.scheme)) {
      throw std::invalid_argument(fmt::format("{} cannot be quantized: {}", tile.name, *obstacle));
    }
  }
}

Extent matrix_of(const Shape& shape, const std::vector<Tile>& tiles) {
  const auto ends_alike = [&](const Tile& tile) {
    return !tile.shape.empty() && tile.shape.back() == shape.back();
  };
  const bool has_columns = shape.size() > 1 && shape.back() > 0 && std::ranges::all_of(tiles, ends_alike);
  const std::uint64_t columns = has_columns ? shape.back() : 1;
  return {elements_in(shape) / columns, columns};
}

Parameter parse_parameter(const json::value& entry, std::size_t first, Shape whole,
                          const std::vector<Tile>& tiles) {
  Parameter parameter{.name = member<std::string>(entry, "name"),
                      .aliases = member<std::vector<std::string>>(entry, "aliases"),
                      .tensors = {first, tiles.size(), std::move(whole)}};
  const auto dtype = member<std::string>(entry, "dtype");
  if (!kernels::parse_dtype(dtype)) {
    throw std::invalid_argument(fmt::format("{} has the unsupported dtype {}", parameter.name, dtype));
  }
  parameter.dtype = *kernels::parse_dtype(dtype);
  const Shape& shape = parameter.tensors.shape;
  const auto add = [](std::uint64_t sum, const Tile& tile) { return sum + elements_in(tile.shape); };
  if (tiles.empty() ||
      std::accumulate(tiles.begin(), tiles.end(), std::uint64_t{0}, add) != elements_in(shape)) {
    throw std::invalid_argument(fmt::format("the tensors of {} do not add up to it", parameter.name));
  }
  parameter.matrix = matrix_of(shape, tiles);
  if (const auto role = member<std::string>(entry, "role"); role != "plain") {
    parameter.role = kernels::parse_role(role);
    if (!parameter.role || shape.size() != 3 || elements_in(shape) == 0 ||
        parameter.matrix.columns != shape.back()) {
      throw std::invalid_argument(fmt::format("{} cannot have the role {}", parameter.name, role));
    }
  }
  if (const json::value* scheme = unless_null(entry, "scheme")) {
    parameter.scheme = parse_scheme(*scheme);
    check_quantizable(parameter, tiles);
  }
  return parameter;
}

}  // namespace

Manifest Manifest::parse(std::string_view text) {
  Manifest manifest;
  double elements = 0;
  const json::value parsed = json::parse(text);
  for (const json::value& entry : parsed.at("parameters").as_array()) {
    std::vector<Tile> tiles;
    for (const json::value& tile : entry.at("tensors").as_array()) {
      tiles.push_back({member<std::string>(tile, "name"), counted_shape(tile, elements)});
    }
    Parameter parameter =
        parse_parameter(entry, manifest.tensors_.size(), counted_shape(entry, elements), tiles);
    Range rows;
    for (const Tile& tile : tiles) {
      manifest.add_name(tile.name, {manifest.tensors_.size(), 1, tile.shape});
      rows = {rows.end(), elements_in(tile.shape) / parameter.matrix.columns};
      manifest.tensors_.push_back({tile.name, manifest.parameters_.size(), rows});
    }
    manifest.add_name(parameter.name, parameter.tensors);
    for (const std::string& alias : parameter.aliases) {
      manifest.add_name(alias, parameter.tensors);
    }
    manifest.parameters_.push_back(std::move(parameter));
  }
  if (const json::value* facts = unless_null(parsed, "architecture")) {
    manifest.architecture_ = {member<std::uint64_t>(*facts, "attention_heads"),
                              member<std::uint64_t>(*facts, "kv_heads"),
                              member<std::set<std::uint64_t>>(*facts, "moe_layers")};
  }
  return manifest;
}

void Manifest::add_name(const std::string& name, const TensorRun& run) {
  const TensorRun& known = runs_.emplace(name, run).first->second;
  if (known.first != run.first || known.count != run.count) {
    throw std::invalid_argument(fmt::format("the manifest gives the name {} twice", name));
  }
}

std::uint64_t Manifest::experts() const {
  const auto fused =
      std::ranges::find_if(parameters_, [](const Parameter& one) { return one.role.has_value(); });
  return fused == parameters_.end() ? 0 : fused->tensors.shape.front();
}

std::uint64_t Manifest::elements() const {
  return std::transform_reduce(
      parameters_.begin(), parameters_.end(), std::uint64_t{0}, std::plus{},
      [](const Parameter& parameter) { return elements_in(parameter.tensors.shape); });
}

std::uint64_t Manifest::bytes() const {
  return std::transform_reduce(
      parameters_.begin(), parameters_.end(), std::uint64_t{0}, std::plus{}, [](const Parameter& parameter) {
        return elements_in(parameter.tensors.shape) * kernels::size_of(parameter.dtype);
      });
}

const TensorRun* Manifest::find(const std::string& name) const {
  const auto found = runs_.find(name);
  return found == runs_.end() ? nullptr : &found->second;
}

}  // namespace baton::weights
