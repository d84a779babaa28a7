#pragma once

#include <span>
#include <vector>

#include "kernels/kernels.hpp"
#include "protocol/messages.hpp"
#include "weights/manifest.hpp"

namespace baton::worker::stream {

using Tensors = std::vector<protocol::OfferedTensor>;

inline constexpr std::uint64_t kChunkBytes = std::uint64_t{1} << 20U;

/// The list, with BF16 in place of FP32 wherever the engines serve that.
Tensors narrowed(Tensors tensors, const weights::Manifest& manifest);

/// A hash of the list, so that it means the same to every worker and outlasts their restarts.
std::uint64_t revision_of(const Tensors& tensors);

kernels::Digest digest_of_chunk(kernels::Kernels& kernels, std::uint64_t chunk,
                                std::span<const std::uint64_t> words);

/// Bytes of one tensor that lie in one chunk.
struct Slice {
  std::uint64_t tensor;
  std::uint64_t in_tensor;
  std::uint64_t chunk;
  std::uint64_t in_chunk;
  std::uint64_t bytes;

  bool operator==(const Slice&) const = default;
};

/// Where a trainer rank's tensors lie in a mirror: in the order of its list, with zeros up to each multiple
/// of 64 bytes. Tied tensors lie there once.
class Image {
 public:
  Image() = default;
  /// Throws std::invalid_argument for a list that no memory could hold.
  explicit Image(const Tensors& tensors);

  std::uint64_t bytes() const { return bytes_; }
  std::uint64_t chunks() const { return (bytes_ + kChunkBytes - 1) / kChunkBytes; }
  std::uint64_t words_in(std::uint64_t chunk) const;

  std::vector<Slice> slices_in(std::uint64_t chunk) const;
  /// Throws std::invalid_argument for bytes that the tensor does not have.
  std::vector<Slice> slices_of(std::uint64_t tensor, std::uint64_t offset, std::uint64_t bytes) const;

 private:
  struct Place {
    std::uint64_t start;
    std::uint64_t bytes;
  };

  std::vector<Place> places_;
  /// The tensors with bytes of their own, by their starts.
  std::vector<std::uint64_t> owners_;
  std::uint64_t bytes_ = 0;
};

}  // namespace baton::worker::stream
