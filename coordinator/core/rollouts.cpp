#include "coordinator/core/rollouts.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "coordinator/core/schedule.hpp"

namespace baton::core {
namespace {

using namespace protocol;

/// Above any training sample's, and exact as a double.
constexpr std::uint64_t kFirstEvalId = std::uint64_t{1} << 52U;
/// Each is a request, and a peer's socket queues only so many.
constexpr int kMostSamplesAtAnEngine = 2048;
constexpr GroupKey kFirstTrainingKey{true, 0};

int capacity_of(const Setup& setup) {
  return std::clamp(static_cast<int>(sequences_at_once(setup.job, setup.placement)), 1,
                    kMostSamplesAtAnEngine);
}

}  // namespace

Rollouts::Rollouts(const Setup& setup, const Checkpoint& checkpoint)
    : job_(setup.job),
      sampling_(setup.sampling),
      eval_rows_(setup.eval_rows),
      is_plain_(is_plain(setup.job, setup.hardware)),
      ranks_(setup.placement.workers_per_engine()),
      groups_in_batches_(static_cast<std::size_t>(setup.placement.engines()) *
                         std::max(1, capacity_of(setup) / job_.rollout.samples_per_prompt)),
      next_position_(checkpoint.position),
      lineup_(job_, format_as(checkpoint.version) + 1),
      routes_(setup.placement.engines(), capacity_of(setup)),
      engines_(setup.placement.engines()) {
  for (const CarriedGroup& carried : checkpoint.carried) {
    const GroupKey key{true, carried.position};
    Draft& draft = drafts_.try_emplace(key, carried, job_.rollout.has_turns).first->second;
    // Only a job that was changed for its resume can fail these.
    const bool fits = std::ranges::all_of(carried.samples, [&](const Sample& sample) {
      return std::ssize(sample.response) + (sample.finish == Finish::unfinished ? 1 : 0) <=
             sampling_.max_new_tokens;
    });
    if (draft.begun && fits && lineup_.may_begin(*draft.begun)) {
      admit(key, *draft.begun);
    } else {
      draft.restart();
      unbegun_.insert(key.position);
    }
  }
}

void Rollouts::on_commit(Version served, Instant now) {
  served_ = served;
  batch_.reset();
  batch_drafts_.clear();
  routes_.on_new_version(now);
  if (Evaluation::is_due(job_, served)) {
    evaluation_.emplace(job_, eval_rows_, served);
    chores_.push_front({Chore::Kind::prompts, {}, evaluation_->part().count});
  }
}

void Rollouts::halt() {
  halted_ = true;
  saving_batch_ = false;
}

bool Rollouts::may_admit() const {
  // The plain schedule's batches must not depend on whether there is an evaluation.
  const bool waits_for_evaluation = evaluation_ && job_.schedule.max_staleness == 0;
  return served_ && !unbegun_.empty() && !waits_for_evaluation && lineup_.may_begin(*served_);
}

void Rollouts::admit(GroupKey key, Version version) {
  Draft& draft = drafts_.at(key);
  draft.begun = version;
  if (key.trains) {
    unbegun_.erase(key.position);
    lineup_.begin(key.position, version, draft.passes);
  }
  if (is_plain_) {
    scoring_order_.push_back(key);
  }
  unfinished_.insert(key);
  if (draft.is_whole()) {
    on_whole(key);
  } else {
    opening_.insert(key);
    queue_samples(key);
  }
}

void Rollouts::queue_samples(GroupKey key) {
  Draft& draft = drafts_.at(key);
  draft.attempt = ++last_attempt_;
  for (int index = 0; index < draft.size(); ++index) {
    queue_sample(key, index);
  }
}

void Rollouts::queue_sample(GroupKey key, int index) {
  const Draft& draft = drafts_.at(key);
  const Ticket ticket{key, index, draft.attempt};
  if (draft.is_whole()) {
    on_whole(key);
  } else if (draft.need(index) == Draft::Need::turn) {
    chores_.push_back({Chore::Kind::turn, ticket});
  } else if (draft.need(index) == Draft::Need::tokens && !is_plain_) {
    routes_.add(ticket);
  }
}

void Rollouts::on_whole(GroupKey key) {
  unfinished_.erase(key);
  unscored_.insert(key);
  routes_.forget(key);
  if (!is_plain_) {
    scoring_order_.push_back(key);
  }
  for (; !scoring_order_.empty() && unscored_.contains(scoring_order_.front()); scoring_order_.pop_front()) {
    const GroupKey next = scoring_order_.front();
    chores_.push_back({Chore::Kind::score, {next, 0, drafts_.at(next).attempt}});
  }
}

void Rollouts::add_groups(std::span<const Prompt> prompts, bool trains) {
  const int samples = trains ? job_.rollout.samples_per_prompt : job_.eval.samples_per_prompt;
  GroupKey key{trains, trains ? next_position_ : evaluation_->part().position};
  for (const Prompt& prompt : prompts) {
    const std::uint64_t first_id = (trains ? 0 : kFirstEvalId) + key.position * samples;
    drafts_.try_emplace(key, prompt, first_id, samples, job_.seed, job_.rollout.has_turns);
    if (trains) {
      unbegun_.insert(next_position_++);
    } else {
      admit(key, *served_);
    }
    ++key.position;
  }
  if (!trains) {
    left_to_evaluate_ = prompts.size();
  }
}

std::optional<std::string> Rollouts::on_scored(GroupKey key) {
  unscored_.erase(key);
  if (!key.trains) {
    --*left_to_evaluate_;
    review_evaluation();
    return std::nullopt;
  }
  const Draft& draft = drafts_.at(key);
  const auto& filter = job_.rollout.filter;
  const bool is_filtered = filter && draft.scores()->filtered;
  if (is_filtered && (!lineup_.lacks_ready_groups() || missed_ < filter->max_dropped)) {
    ++dropped_;
    missed_ += lineup_.lacks_ready_groups() ? 1 : 0;
    records_.emplace_back(FilteredRecord{lineup_.step(), key.position, draft.row()});
    // A grader that fails on the wrong answers leaves a group with equal rewards.
    if (const auto& cause = draft.scores()->cause) {
      records_.emplace_back(Alarm{
          lineup_.step(), "unscored",
          fmt::format("the filter dropped a group in which samples have no reward. The first: {}", *cause)});
    }
    lineup_.drop(key.position);
    drafts_.erase(key);
  } else if (is_filtered && filter->stops) {
    return fmt::format(
        "too few groups pass rollout.filter: it has dropped {} (rollout.max_filtered) for step {}, and would "
        "drop more. Raise that, or set rollout.when_too_few: keep",
        missed_, lineup_.step());
  } else {
    lineup_.mark_ready(key.position);
  }
  return std::nullopt;
}

bool Rollouts::can_fill() const { return lineup_.can_fill() && (!is_plain_ || engine_errands_.empty()); }

std::optional<std::string> Rollouts::fill() {
  const int step = lineup_.step();
  batch_ = {.positions = lineup_.fill(),
            .filtered = job_.rollout.filter ? std::optional(std::exchange(dropped_, 0)) : std::nullopt};
  missed_ = 0;
  for (const std::uint64_t position : batch_->positions) {
    batch_drafts_.push_back(std::move(drafts_.extract({true, position}).mapped()));
    batch_->groups.push_back(batch_drafts_.back().scored());
  }
  shares_ = {};
  if (job_.schedule.max_staleness == 0 || step == job_.schedule.steps) {
    give_up_surplus();
  }
  if (!batch_->has_a_reward()) {
    return fmt::format("no sample of step {} has a reward. The first: {}", step,
                       batch_->cause_of_no_reward().value());
  }
  if (job_.rollout.saves_samples && !batch_->fits_in_a_message()) {
    records_.emplace_back(
        Alarm{step, "samples_not_saved",
              "the step has too many samples or tokens to save. Set rollout.save_samples: false."});
  } else if (job_.rollout.saves_samples) {
    saving_batch_ = true;
    chores_.push_front({Chore::Kind::save, {kFirstTrainingKey}});
  }
  return std::nullopt;
}

// Their tokens would be too old for the next step. Their prompts are the first of it.
void Rollouts::give_up_surplus() {
  cancel_chores();
  for (auto& [key, draft] : drafts_) {
    if (draft.begun) {
      draft.restart();
      draft.attempt = ++last_attempt_;
      ++draft.passes;
      lineup_.drop(key.position);
      routes_.forget(key);
      unbegun_.insert(key.position);
    }
  }
  unfinished_.clear();
  unscored_.clear();
  opening_.clear();
}

void Rollouts::carry_into(Checkpoint& checkpoint) const {
  checkpoint.position = next_position_;
  for (std::size_t index = 0; index < batch_drafts_.size(); ++index) {
    checkpoint.carried.push_back(batch_drafts_[index].carried(batch_->positions[index]));
  }
  for (auto entry = drafts_.lower_bound(kFirstTrainingKey); entry != drafts_.end(); ++entry) {
    checkpoint.carried.push_back(entry->second.carried(entry->first.position));
  }
  std::ranges::sort(checkpoint.carried, {}, &CarriedGroup::position);
  if (job_.schedule.max_staleness > 0) {
    return;
  }
  // The step is made again from its prompts, and the last that were taken need only be taken again.
  auto& carried = checkpoint.carried;
  for (; is_plain_ && !carried.empty() && carried.back().position + 1 == checkpoint.position;
       carried.pop_back()) {
    --checkpoint.position;
  }
  for (CarriedGroup& group : carried) {
    Draft draft(group, job_.rollout.has_turns);
    draft.restart();
    group = draft.carried(group.position);
  }
}

void Rollouts::review_evaluation() {
  if (left_to_evaluate_ != 0 || (is_plain_ && !engine_errands_.empty())) {
    return;
  }
  left_to_evaluate_.reset();
  shares_ = {};
  if (job_.rollout.saves_samples) {
    chores_.push_front({Chore::Kind::save});
  } else {
    finish_part();
  }
}

void Rollouts::finish_part() {
  std::ranges::move(evaluation_->take_part(evaluated_groups()), std::back_inserter(records_));
  drafts_.erase(drafts_.begin(), drafts_.lower_bound(kFirstTrainingKey));
  if (evaluation_->is_done()) {
    evaluation_.reset();
  } else {
    chores_.push_front({Chore::Kind::prompts, {}, evaluation_->part().count});
  }
}

std::vector<ScoredGroup> Rollouts::evaluated_groups() const {
  std::vector<ScoredGroup> groups;
  for (auto entry = drafts_.begin(); entry != drafts_.end() && !entry->first.trains; ++entry) {
    groups.push_back(entry->second.scored());
  }
  return groups;
}

Draft* Rollouts::find(const Ticket& ticket) {
  const auto found = drafts_.find(ticket.group);
  return found != drafts_.end() && found->second.attempt == ticket.attempt ? &found->second : nullptr;
}

}  // namespace baton::core
