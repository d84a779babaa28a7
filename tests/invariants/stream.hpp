#pragma once

#include <map>

#include "coordinator/core/records.hpp"
#include "tests/invariants/facts.hpp"

namespace baton::invariants {

/// What has become of each position in the data's stream.
class Stream {
 public:
  explicit Stream(const Facts& facts) : facts_(facts) {}

  [[nodiscard]] Verdict train(const core::StepRecord& record);
  /// It counts once `step` does, or a checkpoint that does not carry it.
  [[nodiscard]] Verdict filter(const core::FilteredRecord& record, int step);
  [[nodiscard]] Verdict keep(const core::Checkpoint& checkpoint);
  void return_to(int step);

  /// The rows that were trained in steps that count, by position.
  std::map<std::uint64_t, std::uint64_t> trained() const;

 private:
  struct Fate {
    int step;
    bool is_trained;
  };

  Verdict settle(std::uint64_t position, std::uint64_t row, Fate fate);
  Verdict check_overtaken(int step) const;

  Facts facts_;
  std::map<std::uint64_t, Fate> fates_;
  /// By position. It outlasts a roll-back, after which the same rows must come.
  std::map<std::uint64_t, std::uint64_t> rows_;
};

}  // namespace baton::invariants
