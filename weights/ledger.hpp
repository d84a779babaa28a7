#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/kernels.hpp"
#include "weights/plan.hpp"

namespace baton::weights {

/// What one update really wrote, and the verdicts on it. The manifest and the plan outlive it.
class Ledger {
 public:
  Ledger(const Manifest& manifest, const Plan& plan);

  /// `sent` is the trainer's digest of the piece.
  void record(const Piece& piece, kernels::Digest sent, kernels::TransferDigests seen);

  /// Nothing if each element was written once, nothing else came, and tied sources agreed.
  std::optional<std::string> coverage_fault() const;

  /// Nothing if the worker read what the trainer sent, and the arena holds what the worker made of it.
  /// `read_back` has the arena's digest for each tensor.
  std::optional<std::string> digest_fault(std::span<const kernels::Digest> read_back) const;

  /// The digest of the whole model, equal wherever the weights are.
  kernels::Digest total() const;

 private:
  struct Write {
    std::size_t tensor;
    std::uint64_t position;
    std::uint64_t elements;

    auto operator<=>(const Write&) const = default;
  };

  const Manifest& manifest_;
  const Plan& plan_;
  std::vector<Write> writes_;
  std::vector<kernels::Digest> converted_;
  std::vector<bool> damaged_in_transit_;
  /// By tensor, then source.
  std::map<std::pair<std::size_t, std::size_t>, kernels::Digest> repeats_;
};

}  // namespace baton::weights
