#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "coordinator/core/records.hpp"
#include "coordinator/job/job.hpp"

namespace baton::core {

/// One version's way through the held-out sets. It goes in parts, so memory does not grow with a set.
class Evaluation {
 public:
  /// `rows` are each set's.
  Evaluation(const job::Job& job, std::vector<std::uint64_t> rows, protocol::Version version);

  static bool is_due(const job::Job& job, protocol::Version version);

  bool is_done() const { return std::cmp_equal(set_, rows_.size()); }
  protocol::TakePrompts part() const;
  std::string file_of_part() const;
  /// Moves on. After a set's last part, returns its results and any alarm.
  std::vector<Record> take_part(std::span<const protocol::ScoredGroup> groups);

 private:
  struct Sums {
    double reward = 0;
    double scored = 0;
    double tokens = 0;
    /// By k.
    std::map<int, double> passes;
    std::optional<std::string> cause;
  };

  void add(const protocol::ScoredGroup& group);
  std::vector<Record> results() const;

  job::Eval settings_;
  std::vector<std::uint64_t> rows_;
  protocol::Version version_;
  std::uint64_t rows_in_a_part_;
  int set_ = 0;
  std::uint64_t row_ = 0;
  Sums sums_;
};

/// The chance that k of a prompt's samples, drawn without replacement, hold one that passed.
double pass_at(int k, int samples, int passed);

}  // namespace baton::core
