#pragma once

#include <memory>
#include <optional>
#include <span>

#include "kernels/kernels.hpp"
#include "memory/region.hpp"
#include "protocol/messages.hpp"
#include "weights/ledger.hpp"
#include "worker/arena.hpp"
#include "worker/staging.hpp"

namespace baton::worker {

/// Moves buckets from the staging buffer into the arena, and keeps the ledger of what it wrote.
class Intake {
 public:
  /// The manifest and the arena outlive it.
  Intake(const weights::Manifest& manifest, Arena& arena, std::unique_ptr<kernels::Kernels> kernels,
         const std::string& device, std::uint64_t bucket_bytes, bool digest);

  memory::Region& staging() { return *staging_; }

  /// These two read nothing that changes, so any thread may call them.
  std::shared_ptr<const weights::Plan> make_plan(std::span<const protocol::OfferedTensor> offered) const;
  protocol::Fill fill_request(const weights::Plan& plan, protocol::Version version, std::size_t bucket) const;

  void begin(std::shared_ptr<const weights::Plan> plan);
  /// `sent` has the trainer's digests, if `fill_request` asked for them.
  void absorb(std::size_t bucket, std::span<const kernels::Digest> sent);
  void corrupt(std::size_t bucket);

  /// Of the update begun last.
  const weights::Ledger& ledger() const { return ledger_.value(); }

 private:
  std::uint64_t slot_offset(std::size_t bucket) const { return bucket % kSlots * bucket_bytes_; }

  const weights::Manifest& manifest_;
  Arena& arena_;
  std::unique_ptr<kernels::Kernels> kernels_;
  std::uint64_t bucket_bytes_;
  bool digest_;
  std::unique_ptr<memory::Region> staging_;
  std::shared_ptr<const weights::Plan> plan_;
  std::optional<weights::Ledger> ledger_;
  std::vector<kernels::Transfer> transfers_;
  std::vector<kernels::TransferDigests> seen_;
};

/// For rehearsing a fault.
void flip_bit(memory::Region& region, std::uint64_t offset);

}  // namespace baton::worker
