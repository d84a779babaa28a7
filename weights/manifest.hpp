#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/layout.hpp"
#include "weights/scheme.hpp"

namespace baton::weights {

using Shape = std::vector<std::uint64_t>;

/// A tensor under its name in an unquantized checkpoint: some rows of one parameter's matrix.
struct Tensor {
  std::string name;
  std::size_t parameter;
  Range rows;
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
  std::vector<std::string> aliases;
  kernels::DType dtype;
  TensorRun tensors;
  /// Its elements, with the last axis as columns. It has one column if its tensors share no last axis.
  Extent matrix;
  /// Set for fused experts, whose first axis counts them.
  std::optional<kernels::Role> role;
  /// With one, its tensors are matrices of one shape, and each is quantized alone.
  std::optional<Scheme> scheme;

  Extent tensor_extent() const { return {matrix.rows / tensors.count, matrix.columns}; }
};

/// What cutting a model needs to know beside its shapes. A count that does not apply is 0.
struct Architecture {
  std::uint64_t attention_heads = 0;
  std::uint64_t kv_heads = 0;
  std::set<std::uint64_t> moe_layers;
};

/// A whole model's tensors.
class Manifest {
 public:
  /// Throws an exception that names the cause if the text is not a consistent manifest.
  static Manifest parse(std::string_view json);

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const std::vector<Tensor>& tensors() const { return tensors_; }
  const Architecture& architecture() const { return architecture_; }
  /// The routed experts in an MoE layer.
  std::uint64_t experts() const;
  std::uint64_t elements() const;
  /// Unquantized.
  std::uint64_t bytes() const;

  /// What a checkpoint name, a parameter's name or a tied name stands for.
  const TensorRun* find(const std::string& name) const;

 private:
  void add_name(const std::string& name, const TensorRun& run);

  std::vector<Parameter> parameters_;
  std::vector<Tensor> tensors_;
  Architecture architecture_;
  std::unordered_map<std::string, TensorRun> runs_;
};

}  // namespace baton::weights
