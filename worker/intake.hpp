#pragma once

#include <memory>
#include <optional>
#include <span>

#include "worker/blocked_experts.hpp"
#include "worker/lifecycle.hpp"
#include "worker/loan.hpp"
#include "worker/staging.hpp"
#include "worker/workbench.hpp"

namespace baton::worker {

struct IntakeKernels {
  std::unique_ptr<kernels::Kernels> on_all_cores;
  /// For a plain copy from the staging buffer, during which the trainer has as much to do.
  std::unique_ptr<kernels::Kernels> on_half;

  static IntakeKernels make(const std::string& device, int threads);
};

/// Moves buckets from the staging buffer into the arena, and keeps the ledger of what it wrote.
class Intake {
 public:
  /// The destinations, the arena and the staging buffer outlive it. So do any `fused` experts, which it
  /// writes in their layout.
  Intake(const weights::Shard& shard, const weights::Destinations& destinations, memory::Region& arena,
         Staging& staging, IntakeKernels kernels, const std::string& device, bool digest,
         const BlockedExperts* fused = nullptr);

  /// These two read nothing that changes, so any thread may call them.
  std::shared_ptr<const weights::Plan> make_plan(std::span<const weights::Offer> offers,
                                                 bool is_lent = false) const;
  protocol::Fill fill_request(const weights::Plan& plan, protocol::Version version, std::size_t bucket) const;

  /// With a loan, the trainer's pieces are read from there.
  void begin(std::shared_ptr<const weights::Plan> plan, std::shared_ptr<const Loan> loan = nullptr);
  /// Takes buckets in the plan's order. `sent` has the sender's digests, if `fill_request` asked for them.
  void absorb(std::size_t bucket, std::span<const kernels::Digest> sent);
  void corrupt(std::size_t bucket);

  /// Of the update begun last.
  const weights::Ledger& ledger() const { return ledger_.value(); }
  Outcome check_coverage() const;
  /// `read_back` has a digest for each target.
  Outcome check_digest(std::span<const kernels::Digest> read_back) const;

 private:
  /// Calls `visit(piece, run, offset in the staging buffer)`.
  template <class Visit>
  void for_each_run(const weights::Plan& plan, std::size_t bucket, const Visit& visit) const;

  /// Fills `seen_`.
  void carry_out(kernels::Kernels& kernels, bool digests, kernels::Reuse reuse);

  const weights::Destinations& destinations_;
  Staging& staging_;
  IntakeKernels kernels_;
  Workbench workbench_;
  bool digest_;
  const BlockedExperts* fused_;
  std::shared_ptr<const weights::Plan> plan_;
  std::shared_ptr<const Loan> loan_;
  std::optional<weights::Ledger> ledger_;
  std::size_t window_ = 0;
  std::vector<kernels::Transfer> transfers_;
  std::vector<kernels::BlockedTransfer> blocked_;
  /// For each of those, the transfer that it is part of.
  std::vector<std::size_t> owners_;
  std::vector<kernels::TransferDigests> seen_;
};

}  // namespace baton::worker
