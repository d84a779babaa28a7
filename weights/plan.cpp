#include "weights/plan.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace baton::weights {
namespace {

/// Bounds the message that lists a bucket's pieces.
constexpr std::size_t kMaxPiecesPerBucket = 65536;

class BucketPacker {
 public:
  BucketPacker(Plan& plan, std::uint64_t bucket_bytes) : plan_(plan), capacity_(bucket_bytes) {}

  void pack(Piece rest) {
    const std::uint64_t element_size = kernels::size_of(rest.source_dtype);
    while (rest.elements > 0) {
      if (plan_.buckets.empty() || used_ == capacity_ || plan_.buckets.back().size() == kMaxPiecesPerBucket) {
        plan_.buckets.emplace_back();
        used_ = 0;
      }
      Piece& piece = plan_.buckets.back().emplace_back(rest);
      piece.offset = used_;
      piece.elements = std::min(rest.elements, (capacity_ - used_) / element_size);
      used_ = round_up(used_ + piece.elements * element_size, kPieceAlignment);
      rest.source_position += piece.elements;
      rest.position += piece.elements;
      rest.elements -= piece.elements;
    }
  }

 private:
  Plan& plan_;
  std::uint64_t capacity_;
  std::uint64_t used_ = 0;
};

std::optional<std::string> mismatch(const Source& source, const TensorRun& run, kernels::DType wanted) {
  const auto dtype = kernels::parse_dtype(source.dtype);
  if (source.shape == run.shape && dtype && kernels::can_convert(*dtype, wanted)) {
    return std::nullopt;
  }
  return fmt::format("{} is {} [{}] and the model needs {} [{}]", source.name, source.dtype,
                     fmt::join(source.shape, ", "), kernels::name_of(wanted), fmt::join(run.shape, ", "));
}

}  // namespace

Plan make_plan(const Manifest& manifest, std::span<const Source> sources, std::uint64_t bucket_bytes) {
  Plan plan;
  BucketPacker packer(plan, bucket_bytes);
  std::vector<std::optional<std::uint64_t>> writer(manifest.tensors().size());
  for (std::size_t index = 0; index < sources.size(); ++index) {
    const Source& source = sources[index];
    plan.source_names.push_back(source.name);
    const TensorRun* run = manifest.find(source.name);
    if (run == nullptr) {
      plan.unexpected.push_back(source.name);
      continue;
    }
    if (auto complaint = mismatch(source, *run, manifest.tensors().at(run->first).dtype)) {
      plan.mismatched.push_back(std::move(*complaint));
      continue;
    }
    std::uint64_t source_position = 0;
    for (std::size_t tensor = run->first; tensor < run->first + run->count; ++tensor) {
      const std::uint64_t elements = manifest.tensors()[tensor].elements;
      const bool repeat = writer[tensor].has_value();
      if (!repeat || writer[tensor] != source.same_as) {
        packer.pack(
            {index, tensor, *kernels::parse_dtype(source.dtype), source_position, 0, elements, 0, repeat});
        plan.has_repeats = plan.has_repeats || repeat;
      }
      writer[tensor] = writer[tensor].value_or(index);
      source_position += elements;
    }
  }
  return plan;
}

}  // namespace baton::weights
