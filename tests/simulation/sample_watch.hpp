#pragma once

#include <set>
#include <unordered_map>

#include "tests/simulation/disk.hpp"
#include "tests/simulation/outcome.hpp"

namespace baton::simulation {

/// Follows each sample from the engine that drew its tokens to its reward, its batch and its file. It knows
/// what engines and the task have done and what the core has sent, and nothing of the core's own accounts.
class SampleWatch {
 public:
  /// What a token was computed from.
  struct Origin {
    Weights weights;
    std::uint64_t company;
  };

  SampleWatch(const Shape& shape, const std::vector<Weights>& lineage, Tally& tally)
      : shape_(shape), lineage_(lineage), tally_(tally) {}

  /// At the start of a run, and at a roll-back.
  void return_to(const std::optional<core::Checkpoint>& checkpoint);

  /// Its last token. `calm` is whether nothing has gone wrong in this run.
  void sampled(const protocol::Sample& sample, Origin origin, bool calm);
  /// The rest of its share is then decoded without it.
  void lose_a_request() { has_lost_a_request_ = true; }
  void saved(const protocol::SaveSamples& save);
  void sent(const protocol::Message& message);

  void on(const core::FilteredRecord& record);
  void on(const core::StepRecord& record);
  void on(const core::Checkpoint& record) const;
  void on(const core::EvalRecord& record);
  void check_result() const;

 private:
  using Samples = std::vector<protocol::Sample>;

  void on(const protocol::Generate& generate);
  void on(const protocol::Score& score);
  void on(const protocol::Batch& batch);
  void require_sampled(const protocol::Sample& sample) const;
  void require_finished(const protocol::Score& score) const;
  void require_trained(const core::StepRecord& record, std::uint64_t position);
  void require_files() const;
  void require_static_shares(const core::StepRecord& record) const;
  std::uint64_t position_of(const protocol::Sample& sample) const { return sample.id / shape_.samples; }
  void count(Branch branch) { ++tally_[static_cast<std::size_t>(branch)]; }

  const Shape& shape_;
  const std::vector<Weights>& lineage_;
  Tally& tally_;
  /// Of the last time that each was drawn, by a hash of all that a sample says of it.
  std::unordered_map<std::uint64_t, Origin> tokens_;
  /// The sets that have been evaluated on versions that count.
  std::set<std::pair<int, std::string>> evaluated_;
  bool has_lost_a_request_ = false;

  /// What follows holds since the last return.
  int step_ = 0;
  /// How long each sample's context has been.
  std::unordered_map<std::uint64_t, std::size_t> reached_;
  /// The steps that had been committed when a group first went to an engine, until it is trained or dropped.
  std::map<std::uint64_t, int> begun_;
  /// Groups that are whole, by position, and by set and row.
  std::map<std::uint64_t, Samples> finished_;
  std::map<std::pair<int, std::uint64_t>, Samples> held_out_;
  /// Those of `finished_` that were so at the last step's commit.
  std::set<std::uint64_t> finished_at_commit_;
  /// Of the step that is being trained.
  std::map<std::uint64_t, protocol::Group> batch_;
  std::map<int, std::vector<protocol::ScoredGroup>> saved_;
  bool lacks_a_file_ = false;
  /// By step, the groups that were dropped, and those of them that it certainly lacked.
  std::map<int, int> filtered_;
  std::map<int, int> missed_;
};

}  // namespace baton::simulation
