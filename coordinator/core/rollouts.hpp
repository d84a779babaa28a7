#pragma once

#include <deque>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "coordinator/core/draft.hpp"
#include "coordinator/core/evaluation.hpp"
#include "coordinator/core/lineup.hpp"
#include "coordinator/core/routes.hpp"
#include "coordinator/core/setup.hpp"
#include "coordinator/core/shares.hpp"
#include "coordinator/core/step_samples.hpp"
#include "coordinator/core/streams.hpp"

namespace baton::core {

/// A request for all ranks of an engine, or for the task process.
struct Order {
  ErrandId errand;
  std::optional<int> engine;
  protocol::Message request;
};

/// All groups between their prompt and their step, and an evaluation's. It says what to ask of whom, and
/// takes the answers. When an engine or the task process may be asked is for the core to say.
class Rollouts {
 public:
  Rollouts(const Setup& setup, const Checkpoint& checkpoint);

  // rollouts.cpp: groups and steps.

  /// Nothing is asked for before the first call.
  void on_commit(protocol::Version served, protocol::Instant now);
  bool is_evaluating() const { return evaluation_.has_value(); }
  /// Whether a group has begun and lacks tokens, or only waits for an engine to begin.
  bool is_generating() const { return !unfinished_.empty() || may_admit(); }
  bool can_fill() const;
  /// Returns why the job cannot go on, if so.
  std::optional<std::string> fill();
  /// From `fill` to `on_commit`.
  const std::optional<StepSamples>& batch() const { return batch_; }
  /// Sets `position` and `carried`.
  void carry_into(Checkpoint& checkpoint) const;
  std::vector<Record> take_records() { return std::exchange(records_, {}); }
  /// Asks for nothing more. What is still answered is kept for a checkpoint.
  void halt();

  // rollouts_engines.cpp
  /// `engines` is how many shares the plain schedule makes.
  std::vector<Order> orders_for_engines(std::span<const int> open, int engines, protocol::Instant now);
  /// All ranks of an engine must give the same tokens, and rank 0's answer is the one that is kept.
  Complaint take_samples(ErrandId id, int rank, protocol::Message answer, bool was_paused,
                         protocol::Instant now);
  bool is_busy(int engine) const { return !engines_[engine].errands.empty(); }
  /// The samples that it has, or gets before the next commit, may go on with tokens of this version.
  void on_swap(int engine, protocol::Version version) { engines_[engine].swapped_in = version; }
  /// Records the rows that it has given tokens for since this was last done.
  void record_rows(int engine);
  /// What it still has is void, and its groups go to any engine.
  void release(int engine);
  Routes& routes() { return routes_; }
  const Routes& routes() const { return routes_; }

  // rollouts_task.cpp
  std::vector<Order> orders_for_task();
  struct Verdict {
    Complaint complaint;
    /// Why the job cannot go on.
    std::optional<std::string> stop;
  };
  Verdict take_from_task(ErrandId id, protocol::Message answer);
  bool is_scoring() const { return !unscored_.empty(); }
  bool is_saving() const { return saving_batch_; }
  void on_task_lost();
  /// The errands that are void, and the samples for which the task process should stop working.
  struct Cancellation {
    std::set<ErrandId> errands;
    std::vector<std::uint64_t> samples;
  };
  Cancellation take_cancellation() { return std::exchange(cancellation_, {}); }
  /// All turns and scores. The task process outlives a roll-back, and a step's surplus.
  void cancel_chores();

 private:
  struct EngineErrand {
    int engine;
    std::vector<Ticket> tickets;
    std::vector<protocol::Sample> asked;
    protocol::Version served;
    protocol::Instant since;
    int ranks_left;
    std::optional<int> first_rank;
    std::vector<protocol::Sample> answers;
  };
  struct EngineWork {
    std::set<ErrandId> errands;
    /// Of the training groups that it has given tokens for, and that are not yet recorded.
    std::map<std::uint64_t, std::uint64_t> row_by_position;
    /// Of those tokens.
    std::set<std::int32_t> versions;
    std::optional<protocol::Version> swapped_in;
  };
  struct Chore {
    enum class Kind : std::uint8_t { prompts, turn, score, save };
    Kind kind;
    /// For prompts and a save, only `trains` counts.
    Ticket ticket;
    /// Of prompts.
    int count = 0;
  };

  // rollouts.cpp
  bool may_admit() const;
  void admit(GroupKey key, protocol::Version version);
  void queue_samples(GroupKey key);
  void queue_sample(GroupKey key, int index);
  void on_whole(GroupKey key);
  void add_groups(std::span<const protocol::Prompt> prompts, bool trains);
  std::optional<std::string> on_scored(GroupKey key);
  void give_up_surplus();
  void review_evaluation();
  void finish_part();
  std::vector<protocol::ScoredGroup> evaluated_groups() const;
  Draft* find(const Ticket& ticket);

  // rollouts_engines.cpp
  void form_shares(int engines);
  void order_share(int engine, std::span<const GroupKey> share, protocol::Instant now,
                   std::vector<Order>& orders);
  void order_placed(std::span<const int> open, protocol::Instant now, std::vector<Order>& orders);
  Order order(int engine, std::vector<Ticket> tickets, protocol::Generate request, protocol::Instant now);
  protocol::Sampling sampling_for(GroupKey key) const;
  void settle(const EngineErrand& errand, protocol::Instant now);

  // rollouts_task.cpp
  void queue_prompts();
  protocol::Message request_for(const Chore& chore);
  std::optional<int> eval_set_of(GroupKey key) const;

  job::Job job_;
  protocol::Sampling sampling_;
  std::vector<std::uint64_t> eval_rows_;
  bool is_plain_;
  int ranks_;
  /// Groups that one round of all engines' batches holds.
  std::size_t groups_in_batches_;

  std::optional<protocol::Version> served_;
  bool halted_ = false;
  std::uint64_t next_position_;
  std::uint64_t last_attempt_ = 0;
  std::map<GroupKey, Draft> drafts_;
  /// A draft is in one of these until it has its rewards.
  std::set<std::uint64_t> unbegun_;
  std::set<GroupKey> unfinished_;
  std::set<GroupKey> unscored_;
  /// Begun, and not yet given to an engine or a share.
  std::set<GroupKey> opening_;
  Lineup lineup_;
  /// Groups that the filter has dropped since the last step was filled, and those of them that the next step
  /// could have used. Only these count against rollout.max_filtered.
  int dropped_ = 0;
  int missed_ = 0;

  std::optional<StepSamples> batch_;
  /// The batch, as a checkpoint before its step would keep it.
  std::vector<Draft> batch_drafts_;
  bool saving_batch_ = false;

  std::optional<Evaluation> evaluation_;
  /// Groups of its part without rewards. Absent until their prompts have come, and once the part is whole.
  std::optional<std::size_t> left_to_evaluate_;

  Routes routes_;
  Shares shares_;
  /// The plain schedule scores in order, so that even a reward with state is reproducible.
  std::deque<GroupKey> scoring_order_;
  ErrandId last_errand_{};
  std::map<ErrandId, EngineErrand> engine_errands_;
  std::vector<EngineWork> engines_;

  std::deque<Chore> chores_;
  std::map<ErrandId, Chore> task_errands_;
  bool awaits_prompts_ = false;
  Cancellation cancellation_;
  std::vector<Record> records_;
};

}  // namespace baton::core
