#include <fmt/core.h>

#include <algorithm>

#include "coordinator/core/rollouts.hpp"

namespace baton::core {
namespace {

using namespace protocol;

/// A peer's socket queues only so many requests.
constexpr std::size_t kMostErrandsAtTheTask = 2048;

}  // namespace

std::vector<Order> Rollouts::orders_for_task() {
  std::vector<Order> orders;
  if (!served_ || halted_) {
    return orders;
  }
  queue_prompts();
  for (; !chores_.empty() && task_errands_.size() < kMostErrandsAtTheTask; chores_.pop_front()) {
    last_errand_ = ErrandId{static_cast<std::uint64_t>(last_errand_) + 1};
    task_errands_.emplace(last_errand_, chores_.front());
    orders.push_back({last_errand_, std::nullopt, request_for(chores_.front())});
  }
  return orders;
}

void Rollouts::queue_prompts() {
  if (awaits_prompts_ || (job_.schedule.max_staleness == 0 && (batch_ || evaluation_))) {
    return;
  }
  const std::int64_t lacking = lineup_.wanted() - lineup_.begun() - std::ssize(unbegun_);
  if (lacking > 0) {
    awaits_prompts_ = true;
    const auto count = static_cast<int>(std::min<std::int64_t>(lacking, job_.rollout.prompts));
    chores_.push_front({Chore::Kind::prompts, {{.trains = true}}, count});
  }
}

std::optional<int> Rollouts::eval_set_of(GroupKey key) const {
  return key.trains ? std::nullopt : evaluation_->part().eval_set;
}

Message Rollouts::request_for(const Chore& chore) {
  const GroupKey key = chore.ticket.group;
  if (chore.kind == Chore::Kind::prompts) {
    return key.trains ? TakePrompts{next_position_, chore.count} : evaluation_->part();
  }
  if (chore.kind == Chore::Kind::turn) {
    return TakeTurn{drafts_.at(key).sample(chore.ticket.index), eval_set_of(key)};
  }
  if (chore.kind == Chore::Kind::score) {
    Score score = drafts_.at(key).score();
    score.eval_set = eval_set_of(key);
    score.version = served_;
    return score;
  }
  const int step = format_as(*served_) + (key.trains ? 1 : 0);
  const std::string name = key.trains ? fmt::format("step-{}.jsonl", step) : evaluation_->file_of_part();
  return SaveSamples{job_.run_dir / "samples" / name, step, eval_set_of(key),
                     key.trains ? batch_->groups : evaluated_groups()};
}

Rollouts::Verdict Rollouts::take_from_task(ErrandId id, Message answer) {
  const Chore chore = task_errands_.at(id);
  const GroupKey key = chore.ticket.group;
  Verdict verdict;
  if (const auto* taken = std::get_if<Prompts>(&answer);
      taken != nullptr && chore.kind == Chore::Kind::prompts) {
    if (std::cmp_not_equal(taken->prompts.size(), chore.count)) {
      return {fmt::format("{} prompts came, not {}", taken->prompts.size(), chore.count)};
    }
    awaits_prompts_ = awaits_prompts_ && !key.trains;
    add_groups(taken->prompts, key.trains);
  } else if (auto* turn = std::get_if<TurnTaken>(&answer);
             turn != nullptr && chore.kind == Chore::Kind::turn) {
    if (Complaint complaint =
            drafts_.at(key).take_turn(chore.ticket.index, std::move(*turn), sampling_.max_new_tokens)) {
      return {std::move(complaint)};
    }
    queue_sample(key, chore.ticket.index);
  } else if (auto* scores = std::get_if<Scores>(&answer);
             scores != nullptr && chore.kind == Chore::Kind::score) {
    if (Complaint complaint = drafts_.at(key).take_scores(std::move(*scores))) {
      return {std::move(complaint)};
    }
    verdict.stop = on_scored(key);
  } else if (!std::holds_alternative<Ok>(answer) || chore.kind != Chore::Kind::save) {
    return {failure_in(answer)};
  } else if (key.trains) {
    saving_batch_ = false;
  } else {
    finish_part();
  }
  task_errands_.erase(id);
  return verdict;
}

void Rollouts::on_task_lost() {
  for (const auto& [id, chore] : task_errands_ | std::views::reverse) {
    chores_.push_front(chore);
  }
  task_errands_.clear();
  if (!job_.rollout.has_turns) {
    return;
  }
  std::erase_if(chores_, [](const Chore& chore) { return chore.kind == Chore::Kind::turn; });
  for (const GroupKey key : unfinished_) {
    routes_.forget(key);
    drafts_.at(key).restart_unfinished();
    queue_samples(key);
  }
}

void Rollouts::cancel_chores() {
  const auto is_for_a_group = [](const Chore& chore) {
    return chore.kind == Chore::Kind::turn || chore.kind == Chore::Kind::score;
  };
  std::erase_if(chores_, is_for_a_group);
  std::set<GroupKey> groups = job_.rollout.has_turns ? unfinished_ : std::set<GroupKey>();
  std::erase_if(task_errands_, [&](const auto& entry) {
    if (!is_for_a_group(entry.second)) {
      return false;
    }
    cancellation_.errands.insert(entry.first);
    groups.insert(entry.second.ticket.group);
    return true;
  });
  for (const GroupKey key : groups) {
    const Draft& draft = drafts_.at(key);
    for (int index = 0; index < draft.size(); ++index) {
      cancellation_.samples.push_back(draft.sample(index).id);
    }
  }
}

}  // namespace baton::core
