#pragma once

#include <span>
#include <string>
#include <vector>

#include "weights/manifest.hpp"

namespace baton::weights {

/// A box within a tensor, which lies row-major in memory of its own.
struct Part {
  Shape offsets;
  Shape shape;

  bool operator==(const Part&) const = default;
};

/// A tensor that a trainer rank holds, as the rank describes it.
struct Source {
  std::string name;
  std::string dtype;
  Shape shape;
  /// An earlier source that is the same memory.
  std::optional<std::uint64_t> same_as;
  std::optional<Part> part;
};

/// All that one trainer rank holds.
using Offer = std::vector<Source>;

/// A box of a parameter's matrix that lies, row-major, from `position` on in a source.
struct Stock {
  std::size_t offer;
  std::size_t source;
  kernels::DType dtype;
  Box box;
  std::uint64_t position;
};

/// What the ranks hold of a tensor under one name, in the order of their offers.
struct Listing {
  std::string_view name;
  std::vector<Stock> stocks;
};

/// Where each tensor of a manifest can be had. The offers outlive it.
struct Supply {
  Supply(const Manifest& manifest, std::span<const Offer> offers);

  /// For each tensor. Listings after the first come from tied weights that lie in other memory.
  std::vector<std::vector<Listing>> listings;
  /// Sources that have no place in the model, and those of a wrong shape or dtype.
  std::set<std::string> unexpected;
  std::set<std::string> mismatched;
};

}  // namespace baton::weights
