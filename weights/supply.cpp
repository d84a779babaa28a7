#include "weights/supply.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <unordered_set>

namespace baton::weights {
namespace {

bool lies_within(const Part& part, const Shape& whole) {
  bool within = part.offsets.size() == whole.size() && part.shape.size() == whole.size();
  for (std::size_t axis = 0; within && axis < whole.size(); ++axis) {
    within = part.offsets[axis] <= whole[axis] && part.shape[axis] <= whole[axis] - part.offsets[axis];
  }
  return within;
}

std::optional<std::string> mismatch(const Source& source, const TensorRun& run, kernels::DType wanted) {
  const auto dtype = kernels::parse_dtype(source.dtype);
  if (source.shape != run.shape || !dtype || !kernels::can_convert(*dtype, wanted)) {
    return fmt::format("{} is {} [{}] and the model needs {} [{}]", source.name, source.dtype,
                       fmt::join(source.shape, ", "), kernels::name_of(wanted), fmt::join(run.shape, ", "));
  }
  if (source.part && !lies_within(*source.part, source.shape)) {
    return fmt::format("{} is [{}] and has no part [{}] at [{}]", source.name, fmt::join(source.shape, ", "),
                       fmt::join(source.part->shape, ", "), fmt::join(source.part->offsets, ", "));
  }
  return std::nullopt;
}

/// The boxes that a source holds of the matrix in which it starts at `first_row`, in the source's order.
std::vector<Box> boxes_of(const Source& source, std::uint64_t first_row, std::uint64_t columns) {
  const Part part = source.part.value_or(Part{Shape(source.shape.size()), source.shape});
  const std::size_t row_axes = source.shape.size() - (columns == 1 ? 0 : 1);
  std::vector<Range> rows{{0, 1}};
  for (std::size_t axis = 0; axis < row_axes; ++axis) {
    const std::uint64_t whole = source.shape[axis];
    std::vector<Range> finer;
    for (const Range& range : rows) {
      if (part.shape[axis] == whole) {
        finer.push_back({range.start * whole, range.size * whole});
        continue;
      }
      for (std::uint64_t outer = range.start; outer < range.end(); ++outer) {
        finer.push_back({outer * whole + part.offsets[axis], part.shape[axis]});
      }
    }
    rows = std::move(finer);
  }
  const Range held = columns == 1 ? Range{0, 1} : Range{part.offsets.back(), part.shape.back()};
  std::vector<Box> boxes;
  boxes.reserve(rows.size());
  for (const Range& range : rows) {
    boxes.push_back({{first_row + range.start, range.size}, held});
  }
  return boxes;
}

bool is_listed_already(const Manifest& manifest, const Offer& offer, std::size_t index) {
  const Source& source = offer[index];
  if (source.same_as.value_or(index) >= index) {
    return false;
  }
  const Source& earlier = offer[*source.same_as];
  const TensorRun* ours = manifest.find(source.name);
  const TensorRun* theirs = manifest.find(earlier.name);
  return theirs != nullptr && theirs->first == ours->first && theirs->count == ours->count &&
         earlier.part == source.part;
}

/// `again` tells a whole tensor that one rank lists twice, which is then compared like a tied one.
void list(Supply& supply, const Manifest& manifest, const Source& source, Stock stock, bool again) {
  const TensorRun& run = *manifest.find(source.name);
  const std::span tensors = std::span(manifest.tensors()).subspan(run.first, run.count);
  const Range columns{0, manifest.parameters()[tensors.front().parameter].matrix.columns};
  const auto last_row = [](const Tensor& tensor) { return tensor.rows.end(); };
  for (const Box& box : boxes_of(source, tensors.front().rows.start, columns.size)) {
    auto tensor = std::ranges::upper_bound(tensors, box.rows.start, {}, last_row);
    for (; tensor != tensors.end() && tensor->rows.start < box.rows.end() && box.elements() > 0; ++tensor) {
      stock.box = {overlap(box.rows, tensor->rows), box.columns};
      std::vector<Listing>& listings = supply.listings[run.first + (tensor - tensors.begin())];
      const auto known = again ? listings.end() : std::ranges::find(listings, source.name, &Listing::name);
      if (known == listings.end()) {
        listings.push_back({source.name, {stock}});
      } else if (known->stocks.front().box != Box{tensor->rows, columns}) {
        known->stocks.push_back(stock);
      }
      stock.position += stock.box.elements();
    }
  }
}

}  // namespace

Supply::Supply(const Manifest& manifest, std::span<const Offer> offers)
    : listings(manifest.tensors().size()) {
  for (std::size_t offer = 0; offer < offers.size(); ++offer) {
    std::unordered_set<std::string_view> wholes;
    for (std::size_t index = 0; index < offers[offer].size(); ++index) {
      const Source& source = offers[offer][index];
      const TensorRun* run = manifest.find(source.name);
      if (run == nullptr) {
        unexpected.insert(source.name);
        continue;
      }
      const Parameter& parameter = manifest.parameters()[manifest.tensors()[run->first].parameter];
      if (auto complaint = mismatch(source, *run, parameter.dtype)) {
        mismatched.insert(std::move(*complaint));
      } else if (!is_listed_already(manifest, offers[offer], index)) {
        list(*this, manifest, source, {offer, index, *kernels::parse_dtype(source.dtype), {}, 0},
             !source.part && !wholes.insert(source.name).second);
      }
    }
  }
}

}  // namespace baton::weights
