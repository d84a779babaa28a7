#include "worker/intake.hpp"

#include <fmt/core.h>

#include "worker/arena.hpp"
#include "worker/device_kernels.hpp"

namespace baton::worker {

using weights::Piece;
using weights::Runs;

IntakeKernels IntakeKernels::make(const std::string& device, int threads) {
  return {make_kernels(device, threads), make_kernels(device, threads / 2)};
}

Intake::Intake(const weights::Shard& shard, const weights::Destinations& destinations, memory::Region& arena,
               Staging& staging, IntakeKernels kernels, const std::string& device, bool digest,
               const BlockedExperts* fused)
    : destinations_(destinations),
      staging_(staging),
      kernels_(std::move(kernels)),
      workbench_(destinations, arena, *kernels_.on_all_cores, device,
                 weights::workbench_bytes(shard, staging.bucket_bytes)),
      digest_(digest),
      fused_(fused) {}

template <class Visit>
void Intake::for_each_run(const weights::Plan& plan, std::size_t bucket, const Visit& visit) const {
  for (const Piece& piece : plan.buckets[bucket].pieces) {
    std::uint64_t offset = staging_.intake_slot(bucket) + piece.offset;
    for (const Runs& run : piece.runs.each()) {
      visit(piece, run, offset);
      offset += run.length * kernels::size_of(piece.source_dtype);
    }
  }
}

std::shared_ptr<const weights::Plan> Intake::make_plan(std::span<const weights::Offer> offers,
                                                       bool is_lent) const {
  // These take no memory. They only keep an abandoned copy short.
  constexpr std::uint64_t kLentBucketBytes = std::uint64_t{64} << 20U;
  return std::make_shared<weights::Plan>(
      weights::make_plan(destinations_, offers, staging_.bucket_bytes,
                         is_lent ? std::optional(kLentBucketBytes) : std::nullopt));
}

protocol::Fill Intake::fill_request(const weights::Plan& plan, protocol::Version version,
                                    std::size_t bucket) const {
  protocol::Fill fill{.version = version, .bucket = bucket, .digest = digest_};
  for_each_run(plan, bucket, [&](const Piece& piece, const Runs& run, std::uint64_t offset) {
    const std::uint64_t size = kernels::size_of(piece.source_dtype);
    append(fill, {piece.source, run.from * size, run.length * size, offset,
                  destinations_.targets[piece.target].key, run.to * size});
  });
  return fill;
}

void Intake::begin(std::shared_ptr<const weights::Plan> plan, std::shared_ptr<const Loan> loan) {
  loan_ = std::move(loan);
  ledger_.emplace(destinations_, *plan);
  plan_ = std::move(plan);
  window_ = 0;
  workbench_.write_shapes(window_, *ledger_);
}

void Intake::absorb(std::size_t bucket, std::span<const kernels::Digest> sent) {
  if (const std::size_t window = plan_->buckets[bucket].window; window > window_) {
    window_ = window;
    workbench_.write_shapes(window_, *ledger_);
  }
  transfers_.clear();
  blocked_.clear();
  owners_.clear();
  const bool is_lent = loan_ && bucket < plan_->trainer_buckets;
  for_each_run(*plan_, bucket, [&](const Piece& piece, const Runs& run, std::uint64_t offset) {
    const weights::Target& target = destinations_.targets[piece.target];
    std::byte* destination = workbench_.address_of(target) + run.to * kernels::size_of(target.dtype);
    const std::uint64_t size = kernels::size_of(piece.source_dtype);
    const std::byte* source = is_lent ? loan_->address_of(piece.source, run.from * size, run.length * size)
                                      : staging_.region->data() + offset;
    transfers_.push_back({source, piece.repeat ? nullptr : destination, run.length, piece.source_dtype,
                          target.dtype, target.key, run.to});
    if (fused_ != nullptr && fused_->has(piece.target) && !piece.repeat) {
      fused_->redirect(transfers_.back(), piece.target, blocked_);
      owners_.resize(blocked_.size(), transfers_.size() - 1);
      transfers_.back().elements = 0;
    }
  });
  if (digest_ && sent.size() != transfers_.size()) {
    throw std::runtime_error(fmt::format("the trainer gave {} digests for the {} pieces of bucket {}",
                                         sent.size(), transfers_.size(), bucket));
  }
  // Tied sources are compared by their digests, so they need them even where the job does not.
  const bool digests = digest_ || !plan_->repeats.empty();
  const std::optional<std::size_t> round = plan_->buckets[bucket].completes;
  carry_out(is_lent ? *kernels_.on_all_cores : *kernels_.on_half, digests,
            round ? kernels::Reuse::soon : kernels::Reuse::late);
  std::size_t index = 0;
  for_each_run(*plan_, bucket, [&](const Piece& piece, const Runs& run, std::uint64_t /*offset*/) {
    ledger_->record(piece, run, digest_ ? sent[index] : seen_[index].read, seen_[index]);
    ++index;
  });
  if (round) {
    workbench_.quantize(destinations_.rounds[*round], *ledger_);
  }
}

void Intake::carry_out(kernels::Kernels& kernels, bool digests, kernels::Reuse reuse) {
  seen_.assign(transfers_.size(), {});
  kernels.transfer(transfers_, std::span(seen_).first(digests ? seen_.size() : 0), reuse);
  if (blocked_.empty()) {
    return;
  }
  std::vector<kernels::TransferDigests> parts(digests ? blocked_.size() : 0);
  kernels.fused()->transfer_blocked(blocked_, parts);
  for (std::size_t part = 0; part < parts.size(); ++part) {
    seen_[owners_[part]].read += parts[part].read;
    seen_[owners_[part]].converted += parts[part].converted;
  }
}

Outcome Intake::check_coverage() const {
  const auto& [read, experts_read, payload, scales] = ledger().traffic();
  return {.failure = labelled("coverage", ledger().coverage_fault()),
          .traffic = protocol::Traffic{read, experts_read, payload, scales}};
}

Outcome Intake::check_digest(std::span<const kernels::Digest> read_back) const {
  return {.failure = labelled("digest", ledger().digest_fault(read_back)), .digest = ledger().total()};
}

void Intake::corrupt(std::size_t bucket) { flip_bit(*staging_.region, staging_.intake_slot(bucket)); }

}  // namespace baton::worker
