#include "worker/stream/image.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "weights/plan.hpp"

namespace baton::worker::stream {
namespace {

using kernels::DType;
using protocol::OfferedTensor;

/// Above what one device holds. It bounds the tables of chunks.
constexpr std::uint64_t kMaxBytes = std::uint64_t{1} << 42U;

/// No engine reads a tensor whose dtype is unknown. Stops counting above the limit.
std::uint64_t bytes_of(const OfferedTensor& tensor) {
  const auto dtype = kernels::parse_dtype(tensor.dtype);
  std::uint64_t bytes = dtype ? kernels::size_of(*dtype) : 0;
  for (const std::uint64_t size : tensor.part ? tensor.part->shape : tensor.shape) {
    bytes = size > 0 && bytes > kMaxBytes / size ? kMaxBytes + 1 : bytes * size;
  }
  return bytes;
}

}  // namespace

Tensors narrowed(Tensors tensors, const weights::Manifest& manifest) {
  for (OfferedTensor& tensor : tensors) {
    tensor.place.reset();
    const weights::TensorRun* run = manifest.find(tensor.name);
    if (run != nullptr && run->shape == tensor.shape && tensor.dtype == name_of(DType::float32) &&
        manifest.parameters()[manifest.tensors()[run->first].parameter].dtype == DType::bfloat16) {
      tensor.dtype = name_of(DType::bfloat16);
    }
  }
  return tensors;
}

std::uint64_t revision_of(const Tensors& tensors) {
  std::string text;
  for (const auto& [name, dtype, shape, same_as, part, place] : tensors) {
    text += fmt::format("\n{}:{} {} [{}] {}", name.size(), name, dtype, fmt::join(shape, ","),
                        same_as.value_or(tensors.size()));
    if (part) {
      text += fmt::format(" [{}] [{}]", fmt::join(part->offsets, ","), fmt::join(part->shape, ","));
    }
  }
  return kernels::digest_key(text);
}

kernels::Digest digest_of_chunk(kernels::Kernels& kernels, std::uint64_t chunk,
                                std::span<const std::uint64_t> words) {
  const kernels::Transfer whole{
      std::as_bytes(words).data(), nullptr, words.size_bytes(), DType::uint8, DType::uint8, chunk, 0};
  kernels::TransferDigests digests{};
  kernels.transfer({&whole, 1}, {&digests, 1}, kernels::Reuse::soon);
  return digests.read;
}

Image::Image(const Tensors& tensors) {
  for (const OfferedTensor& tensor : tensors) {
    const std::uint64_t index = places_.size();
    const std::uint64_t bytes = bytes_of(tensor);
    const std::uint64_t twin = tensor.same_as.value_or(index);
    if (twin < index && tensors[twin].dtype == tensor.dtype && places_[twin].bytes == bytes) {
      places_.push_back(places_[twin]);
      continue;
    }
    places_.push_back({bytes_, bytes});
    if (bytes > 0) {
      owners_.push_back(index);
    }
    bytes_ = weights::round_up(bytes_ + bytes, weights::kPieceAlignment);
    if (bytes_ > kMaxBytes) {
      throw std::invalid_argument(fmt::format("{} takes a mirror past {} bytes", tensor.name, kMaxBytes));
    }
  }
}

std::uint64_t Image::words_in(std::uint64_t chunk) const {
  return std::min(kChunkBytes, bytes_ - chunk * kChunkBytes) / sizeof(std::uint64_t);
}

std::vector<Slice> Image::slices_in(std::uint64_t chunk) const {
  const std::uint64_t start = chunk * kChunkBytes;
  const std::uint64_t end = start + kChunkBytes;
  const auto end_of = [this](std::uint64_t tensor) { return places_[tensor].start + places_[tensor].bytes; };
  std::vector<Slice> slices;
  for (auto tensor = std::ranges::upper_bound(owners_, start, {}, end_of);
       tensor != owners_.end() && places_[*tensor].start < end; ++tensor) {
    const std::uint64_t from = std::max(start, places_[*tensor].start);
    slices.push_back(
        {*tensor, from - places_[*tensor].start, chunk, from - start, std::min(end, end_of(*tensor)) - from});
  }
  return slices;
}

std::vector<Slice> Image::slices_of(std::uint64_t tensor, std::uint64_t offset, std::uint64_t bytes) const {
  if (tensor >= places_.size() || offset > places_[tensor].bytes || bytes > places_[tensor].bytes - offset) {
    throw std::invalid_argument(
        fmt::format("the mirror has no {} bytes at {} of tensor {}", bytes, offset, tensor));
  }
  std::vector<Slice> slices;
  for (const std::uint64_t end = offset + bytes; offset < end; offset += slices.back().bytes) {
    const std::uint64_t at = places_[tensor].start + offset;
    slices.push_back({tensor, offset, at / kChunkBytes, at % kChunkBytes,
                      std::min(end - offset, kChunkBytes - at % kChunkBytes)});
  }
  return slices;
}

}  // namespace baton::worker::stream
