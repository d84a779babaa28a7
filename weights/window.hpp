#pragma once

#include <string>
#include <vector>

#include "weights/destinations.hpp"

namespace baton::weights {

/// A tensor as a checkpoint would hold it, and where it lies while its window is in the arena.
struct WindowTensor {
  std::string name;
  kernels::DType dtype;
  Shape shape;
  std::uint64_t offset;
  std::uint64_t bytes;
  std::size_t target;
};

using Window = std::vector<WindowTensor>;

/// For the destinations of a `Shard::in_windows`. Tied tensors come once, under their first name.
std::vector<Window> windows_of(const Destinations& destinations);

}  // namespace baton::weights
