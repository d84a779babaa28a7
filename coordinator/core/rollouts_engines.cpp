#include <fmt/core.h>

#include "coordinator/core/rollouts.hpp"

namespace baton::core {
namespace {

using namespace protocol;

constexpr std::size_t kMostRequestsForAShare = 1024;

}  // namespace

std::vector<Order> Rollouts::orders_for_engines(std::span<const int> open, int engines, Instant now) {
  std::vector<Order> orders;
  if (!served_ || halted_) {
    return orders;
  }
  if (is_plain_) {
    form_shares(engines);
    for (const int engine : open) {
      if (const auto* share = shares_.assign(engine)) {
        order_share(engine, *share, now, orders);
      }
    }
    return orders;
  }
  if (evaluation_ && !left_to_evaluate_) {
    // Its next part is on the way, and comes first.
    return orders;
  }
  order_placed(open, now, orders);
  // A group's time runs from its beginning, so it begins no sooner than an engine can take it.
  while (may_admit() && opening_.size() < groups_in_batches_ &&
         routes_.has_room(open, job_.rollout.samples_per_prompt)) {
    admit({true, *unbegun_.begin()}, *served_);
    order_placed(open, now, orders);
  }
  std::set<int> followed;
  for (Order& order : orders | std::views::reverse) {
    std::get<Generate>(order.request).more = !followed.insert(*order.engine).second;
  }
  return orders;
}

void Rollouts::form_shares(int engines) {
  if (std::ssize(unbegun_) >= job_.rollout.prompts) {
    while (may_admit()) {
      admit({true, *unbegun_.begin()}, *served_);
    }
  }
  if (!opening_.empty()) {
    shares_ = Shares(std::exchange(opening_, {}), engines);
  }
}

// A request for each group lets its rewards begin early. The engine admits them all at once.
void Rollouts::order_share(int engine, std::span<const GroupKey> share, Instant now,
                           std::vector<Order>& orders) {
  const std::size_t at_once = (share.size() + kMostRequestsForAShare - 1) / kMostRequestsForAShare;
  do {
    const auto part = share.first(std::min(at_once, share.size()));
    share = share.subspan(part.size());
    Generate request{.sampling = part.empty() ? sampling_ : sampling_for(part.front()),
                     .more = !share.empty()};
    std::vector<Ticket> tickets;
    for (const GroupKey key : part) {
      const Draft& draft = drafts_.at(key);
      for (int index = 0; index < draft.size(); ++index) {
        request.samples.push_back(draft.blank(index));
        tickets.push_back({key, index, draft.attempt});
      }
    }
    orders.push_back(order(engine, std::move(tickets), std::move(request), now));
  } while (!share.empty());
}

void Rollouts::order_placed(std::span<const int> open, Instant now, std::vector<Order>& orders) {
  for (const auto& [engine, ticket] : routes_.place(open)) {
    opening_.erase(ticket.group);
    orders.push_back(order(engine, {ticket},
                           drafts_.at(ticket.group).generate(ticket.index, sampling_for(ticket.group)), now));
  }
}

Order Rollouts::order(int engine, std::vector<Ticket> tickets, Generate request, Instant now) {
  last_errand_ = ErrandId{static_cast<std::uint64_t>(last_errand_) + 1};
  engine_errands_[last_errand_] = {engine, std::move(tickets), request.samples, *served_, now, ranks_};
  engines_[engine].errands.insert(last_errand_);
  return {last_errand_, engine, std::move(request)};
}

Sampling Rollouts::sampling_for(GroupKey key) const {
  Sampling sampling = sampling_;
  sampling.temperature = key.trains ? sampling.temperature : job_.eval.temperature;
  return sampling;
}

Complaint Rollouts::take_samples(ErrandId id, int rank, Message answer, bool was_paused, Instant now) {
  auto* done = std::get_if<Samples>(&answer);
  if (done == nullptr) {
    return failure_in(answer);
  }
  EngineErrand& errand = engine_errands_.at(id);
  std::vector<Sample>& samples = done->samples;
  for (std::size_t index = 0; index < errand.asked.size(); ++index) {
    const Sample& asked = errand.asked[index];
    if (const Complaint flaw = index < samples.size()
                                   ? flaw_in(asked, samples[index], errand.served, was_paused,
                                             engines_[errand.engine].swapped_in)
                                   : "did not come back") {
      return fmt::format("sample {} (row {}) {}", asked.id, asked.row, *flaw);
    }
    if (errand.first_rank && samples[index].response != errand.answers[index].response) {
      return fmt::format("ranks {} and {} of engine {} gave different tokens for sample {} (row {})",
                         *errand.first_rank, rank, errand.engine, asked.id, asked.row);
    }
  }
  if (samples.size() > errand.asked.size()) {
    return fmt::format("sample {} came back without being asked for", samples[errand.asked.size()].id);
  }
  if (!errand.first_rank || rank == 0) {
    errand.answers = std::move(samples);
  }
  errand.first_rank = errand.first_rank.value_or(rank);
  if (--errand.ranks_left == 0) {
    engines_[errand.engine].errands.erase(id);
    settle(engine_errands_.extract(id).mapped(), now);
  }
  return std::nullopt;
}

void Rollouts::settle(const EngineErrand& errand, Instant now) {
  EngineWork& work = engines_[errand.engine];
  for (std::size_t index = 0; index < errand.tickets.size(); ++index) {
    const Ticket& ticket = errand.tickets[index];
    const Sample& answer = errand.answers[index];
    const std::size_t added = answer.response.size() - errand.asked[index].response.size();
    if (!is_plain_) {
      routes_.on_answer(errand.engine, ticket.group, now - errand.since, added, now);
    }
    // A share that is made again holds groups that were whole before.
    Draft* draft = find(ticket);
    const bool is_wanted = draft != nullptr && draft->need(ticket.index) == Draft::Need::tokens;
    if (ticket.group.trains && added > 0 && (is_wanted || !is_plain_)) {
      work.row_by_position[ticket.group.position] = answer.row;
      work.versions.insert({answer.versions[answer.versions.size() - added], answer.versions.back()});
    }
    if (is_wanted) {
      draft->take_tokens(ticket.index, answer);
      queue_sample(ticket.group, ticket.index);
    }
  }
  if (!work.errands.empty()) {
    return;
  }
  shares_.finish(errand.engine);
  record_rows(errand.engine);
  review_evaluation();
}

void Rollouts::record_rows(int engine) {
  EngineWork& work = engines_[engine];
  if (work.row_by_position.empty()) {
    return;
  }
  const auto rows = work.row_by_position | std::views::values;
  records_.emplace_back(SamplesRecord{engine,
                                      format_as(*served_) + 1,
                                      {rows.begin(), rows.end()},
                                      *work.versions.begin(),
                                      *work.versions.rbegin()});
  work.row_by_position.clear();
  work.versions.clear();
}

void Rollouts::release(int engine) {
  record_rows(engine);
  routes_.release(engine);
  shares_.take_back(engine);
  for (const ErrandId id : std::exchange(engines_[engine], {}).errands) {
    const auto errand = engine_errands_.extract(id);
    for (const Ticket& ticket : errand.mapped().tickets) {
      if (!is_plain_ && find(ticket) != nullptr) {
        routes_.add(ticket);
      }
    }
  }
  review_evaluation();
}

}  // namespace baton::core
