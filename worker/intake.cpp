#include "worker/intake.hpp"

#include <fmt/core.h>

#include <algorithm>

namespace baton::worker {

using weights::kPieceAlignment;
using weights::Piece;

Intake::Intake(const weights::Manifest& manifest, Arena& arena, std::unique_ptr<kernels::Kernels> kernels,
               const std::string& device, std::uint64_t bucket_bytes, bool digest)
    : manifest_(manifest),
      arena_(arena),
      kernels_(std::move(kernels)),
      bucket_bytes_(std::max(bucket_bytes / kPieceAlignment, std::uint64_t{1}) * kPieceAlignment),
      digest_(digest),
      staging_(memory::reserve_region(device, kSlots * bucket_bytes_)) {}

std::shared_ptr<const weights::Plan> Intake::make_plan(
    std::span<const protocol::OfferedTensor> offered) const {
  std::vector<weights::Source> sources;
  sources.reserve(offered.size());
  for (const protocol::OfferedTensor& tensor : offered) {
    sources.push_back({tensor.name, tensor.dtype, tensor.shape, tensor.same_as});
  }
  return std::make_shared<weights::Plan>(weights::make_plan(manifest_, sources, bucket_bytes_));
}

protocol::Fill Intake::fill_request(const weights::Plan& plan, protocol::Version version,
                                    std::size_t bucket) const {
  protocol::Fill fill{.version = version, .bucket = bucket, .digest = digest_};
  for (const Piece& piece : plan.buckets[bucket]) {
    const std::uint64_t size = kernels::size_of(piece.source_dtype);
    fill.pieces.insert(fill.pieces.end(), {piece.source, piece.source_position * size, piece.elements * size,
                                           slot_offset(bucket) + piece.offset,
                                           manifest_.tensors()[piece.tensor].key, piece.position * size});
  }
  return fill;
}

void Intake::begin(std::shared_ptr<const weights::Plan> plan) {
  ledger_.emplace(manifest_, *plan);
  plan_ = std::move(plan);
  // Pieces are written as they come, so experts that did not sleep are first put back in that form.
  arena_.to_canonical();
}

void Intake::absorb(std::size_t bucket, std::span<const kernels::Digest> sent) {
  const std::vector<Piece>& pieces = plan_->buckets[bucket];
  if (digest_ && sent.size() != pieces.size()) {
    throw std::runtime_error(fmt::format("the trainer gave {} digests for the {} pieces of bucket {}",
                                         sent.size(), pieces.size(), bucket));
  }
  transfers_.clear();
  for (const Piece& piece : pieces) {
    const weights::Tensor& tensor = manifest_.tensors()[piece.tensor];
    std::byte* destination =
        arena_.region().data() + tensor.offset + piece.position * kernels::size_of(tensor.dtype);
    transfers_.push_back({staging_->data() + slot_offset(bucket) + piece.offset,
                          piece.repeat ? nullptr : destination, piece.elements, piece.source_dtype,
                          tensor.dtype, tensor.key, piece.position});
  }
  seen_.assign(pieces.size(), {});
  // Tied sources are compared by their digests, so they need them even where the job does not.
  const bool digests = digest_ || plan_->has_repeats;
  kernels_->transfer(transfers_, std::span(seen_).first(digests ? seen_.size() : 0), kernels::Reuse::late);
  for (std::size_t index = 0; index < pieces.size(); ++index) {
    ledger_->record(pieces[index], digest_ ? sent[index] : seen_[index].read, seen_[index]);
  }
}

void Intake::corrupt(std::size_t bucket) { flip_bit(*staging_, slot_offset(bucket)); }

void flip_bit(memory::Region& region, std::uint64_t offset) {
  std::byte value{};
  region.read(offset, {&value, 1});
  value ^= std::byte{1};
  region.write(offset, {&value, 1});
}

}  // namespace baton::worker
