#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/layout.hpp"

namespace baton::weights {

using Shape = std::vector<std::uint64_t>;

/// A tensor under its name in a checkpoint: a run of one parameter's canonical elements.
struct Tensor {
  std::string name;
  kernels::DType dtype;
  std::uint64_t elements;
  std::uint64_t key;
  /// Where its canonical bytes lie in the arena.
  std::uint64_t offset;
};

/// Consecutive tensors that together have a shape.
struct TensorRun {
  std::size_t first;
  std::size_t count;
  Shape shape;
};

/// One storage of the model in memory.
struct Parameter {
  std::string name;
  kernels::DType dtype;
  TensorRun tensors;
  std::uint64_t offset;
  /// Set for fused experts, whose first axis counts matrices of this shape.
  std::optional<kernels::ExpertShape> expert;
};

/// A model's tensors, and the place of each in an engine's arena.
class Manifest {
 public:
  /// Throws an exception that names the cause if the text is not a consistent manifest.
  static Manifest parse(std::string_view json);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  std::uint64_t arena_bytes() const { return arena_bytes_; }
  std::uint64_t elements() const;

  /// What a checkpoint name, a parameter's name or a tied name stands for.
  const TensorRun* find(const std::string& name) const;

 private:
  std::vector<Parameter> parameters_;
  std::vector<Tensor> tensors_;
  std::unordered_map<std::string, TensorRun> runs_;
  std::uint64_t arena_bytes_ = 0;
};

constexpr std::uint64_t round_up(std::uint64_t size, std::uint64_t unit) {
  return (size + unit - 1) / unit * unit;
}

}  // namespace baton::weights
