#include "weights/manifest.hpp"

#include <fmt/core.h>

#include <boost/json/parse.hpp>
#include <boost/json/value_to.hpp>
#include <numeric>
#include <stdexcept>

#include "kernels/kernels.hpp"

namespace baton::weights {
namespace {

namespace json = boost::json;

/// What GPU matrix libraries want of a weight's address.
constexpr std::uint64_t kParameterAlignment = 256;

std::string text_at(const json::value& object, std::string_view key) {
  return json::value_to<std::string>(object.at(key));
}

std::uint64_t elements_in(const Shape& shape) {
  return std::reduce(shape.begin(), shape.end(), std::uint64_t{1}, std::multiplies{});
}

Parameter parse_parameter(const json::value& entry) {
  Parameter parameter{.name = text_at(entry, "name")};
  const auto dtype = kernels::parse_dtype(text_at(entry, "dtype"));
  if (!dtype) {
    throw std::invalid_argument(
        fmt::format("{} has the unsupported dtype {}", parameter.name, text_at(entry, "dtype")));
  }
  parameter.dtype = *dtype;
  const Shape& shape = parameter.tensors.shape = json::value_to<Shape>(entry.at("shape"));
  if (const std::string role = text_at(entry, "role"); role != "plain") {
    if (!kernels::parse_role(role) || shape.size() != 3) {
      throw std::invalid_argument(fmt::format("{} cannot have the role {}", parameter.name, role));
    }
    parameter.expert = {*kernels::parse_role(role), *dtype, shape[1], shape[2]};
  }
  return parameter;
}

}  // namespace

Manifest Manifest::parse(std::string_view text) {
  Manifest manifest;
  const json::value parsed = json::parse(text);
  const auto name = [&](const std::string& name, const TensorRun& run) {
    const TensorRun& known = manifest.runs_.emplace(name, run).first->second;
    if (known.first != run.first || known.count != run.count) {
      throw std::invalid_argument(fmt::format("the manifest gives the name {} twice", name));
    }
  };
  for (const json::value& entry : parsed.at("parameters").as_array()) {
    Parameter parameter = parse_parameter(entry);
    const std::size_t element_size = kernels::size_of(parameter.dtype);
    std::uint64_t end = parameter.offset = round_up(manifest.arena_bytes_, kParameterAlignment);
    parameter.tensors.first = manifest.tensors_.size();
    for (const json::value& part : entry.at("tensors").as_array()) {
      const std::string tensor = text_at(part, "name");
      const auto shape = json::value_to<Shape>(part.at("shape"));
      name(tensor, {manifest.tensors_.size(), 1, shape});
      manifest.tensors_.push_back(
          {tensor, parameter.dtype, elements_in(shape), kernels::digest_key(tensor), end});
      end += elements_in(shape) * element_size;
      ++parameter.tensors.count;
    }
    if (end - parameter.offset != elements_in(parameter.tensors.shape) * element_size) {
      throw std::invalid_argument(fmt::format("the tensors of {} do not add up to it", parameter.name));
    }
    name(parameter.name, parameter.tensors);
    for (const json::value& alias : entry.at("aliases").as_array()) {
      name(json::value_to<std::string>(alias), parameter.tensors);
    }
    manifest.arena_bytes_ = end;
    manifest.parameters_.push_back(std::move(parameter));
  }
  return manifest;
}

std::uint64_t Manifest::elements() const {
  return std::transform_reduce(tensors_.begin(), tensors_.end(), std::uint64_t{0}, std::plus{},
                               [](const Tensor& tensor) { return tensor.elements; });
}

const TensorRun* Manifest::find(const std::string& name) const {
  const auto found = runs_.find(name);
  return found == runs_.end() ? nullptr : &found->second;
}

}  // namespace baton::weights
