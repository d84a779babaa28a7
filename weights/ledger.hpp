#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"
#include "weights/plan.hpp"

namespace baton::weights {

/// The bytes that one update has read from the trainer, and written to the arena for routed experts.
struct Traffic {
  std::uint64_t read = 0;
  std::uint64_t experts_read = 0;
  std::uint64_t expert_payload_written = 0;
  std::uint64_t expert_scales_written = 0;
};

/// What one update really wrote, and the verdicts on it. The destinations and the plan outlive it.
class Ledger {
 public:
  Ledger(const Destinations& destinations, const Plan& plan);

  /// One of a piece's runs has come. `sent` is its sender's digest of it.
  void record(const Piece& piece, const Runs& run, kernels::Digest sent, kernels::TransferDigests seen);
  /// `digest` is that of the bytes written.
  void record_write(std::size_t target, const Runs& run, kernels::Digest digest);

  /// Whether as many elements have been written as it has.
  bool is_filled(std::size_t target) const;

  /// Nothing if each element was written once, nothing else came, and tied sources agreed.
  std::optional<std::string> coverage_fault() const;

  /// Nothing if the worker read what was sent, and the arena holds what the worker made of it.
  /// `read_back` has a digest for each target, of which those in the arena count.
  std::optional<std::string> digest_fault(std::span<const kernels::Digest> read_back) const;

  /// The digest of all that the rank holds, equal wherever the same part of the same weights is.
  kernels::Digest total() const;
  const Traffic& traffic() const { return traffic_; }

 private:
  struct Account {
    std::vector<Range> writes;
    std::uint64_t written = 0;
    kernels::Digest digest = 0;
    bool damaged_in_transit = false;
  };

  const std::vector<Target>& targets_;
  const Plan& plan_;
  std::vector<Account> accounts_;
  std::vector<kernels::Digest> repeats_;
  Traffic traffic_;
};

}  // namespace baton::weights
