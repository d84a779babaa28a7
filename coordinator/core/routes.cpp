#include "coordinator/core/routes.hpp"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

namespace baton::core {
namespace {

using namespace protocol;

/// A smaller difference in pace may only reflect the sizes of two batches.
constexpr double kSlowPace = 2;
/// So that an engine which was slow once still gets work, and can show that it has recovered.
constexpr double kMostSlowness = 8;
constexpr double kWeightOfNewPace = 0.25;
/// Shedding costs the engine its KV cache, so it waits, and is not repeated at will.
constexpr std::chrono::seconds kIdleBeforeShedding{1};
constexpr int kMostShedsOnAVersion = 3;

double slowness_of(double pace, double best) {
  return pace >= kSlowPace * best ? std::min(pace / best, kMostSlowness) : 1;
}

int quarter_of(int capacity) { return (capacity + 3) / 4; }

}  // namespace

void Routes::add(Ticket ticket) {
  const auto home = homes_.find(ticket.group);
  home == homes_.end() ? homeless_[ticket.group].push_back(ticket)
                       : lanes_[home->second].queue.push_back(ticket);
}

void Routes::forget(GroupKey group) {
  homeless_.erase(group);
  if (const auto home = homes_.extract(group)) {
    Lane& lane = lanes_[home.mapped()];
    std::erase_if(lane.queue, [&](const Ticket& ticket) { return ticket.group == group; });
    std::erase(lane.residents, group);
  }
}

// A large group does not wait for room for all of it, or one long answer would keep a batch nearly empty.
bool Routes::has_room(const Lane& lane, int samples) const {
  return capacity_ - lane.load() >= std::min(samples, quarter_of(capacity_));
}

bool Routes::has_room(std::span<const int> open, int samples) const {
  return homeless_.empty() &&
         std::ranges::any_of(open, [&](int engine) { return has_room(lanes_[engine], samples); });
}

double Routes::best_pace(std::span<const int> open) const {
  double best = std::numeric_limits<double>::infinity();
  for (const int engine : open) {
    best = lanes_[engine].pace > 0 ? std::min(best, lanes_[engine].pace) : best;
  }
  return best;
}

std::optional<int> Routes::choose(std::span<const int> open, int samples) const {
  const double best = best_pace(open);
  std::optional<std::tuple<double, int, int>> cheapest;
  for (const int engine : open) {
    const Lane& lane = lanes_[engine];
    const std::tuple cost{(lane.load() + samples) * slowness_of(lane.pace, best), lane.sheds, engine};
    if (has_room(lane, samples) && (!cheapest || cost < *cheapest)) {
      cheapest = cost;
    }
  }
  return cheapest ? std::optional(std::get<2>(*cheapest)) : std::nullopt;
}

std::vector<std::pair<int, Ticket>> Routes::place(std::span<const int> open) {
  std::vector<std::pair<int, Ticket>> placed;
  for (const int engine : open) {
    send_queued(engine, placed);
  }
  for (; !homeless_.empty(); homeless_.erase(homeless_.begin())) {
    const auto& [group, tickets] = *homeless_.begin();
    const auto engine = choose(open, static_cast<int>(tickets.size()));
    if (!engine) {
      break;
    }
    homes_[group] = *engine;
    Lane& lane = lanes_[*engine];
    lane.residents.push_back(group);
    lane.queue.insert(lane.queue.end(), tickets.begin(), tickets.end());
    send_queued(*engine, placed);
  }
  return placed;
}

void Routes::send_queued(int engine, std::vector<std::pair<int, Ticket>>& placed) {
  for (Lane& lane = lanes_[engine]; lane.sent < capacity_ && !lane.queue.empty(); lane.queue.pop_front()) {
    ++lane.sent;
    ++lane.groups[lane.queue.front().group];
    placed.emplace_back(engine, lane.queue.front());
  }
}

void Routes::on_answer(int engine, GroupKey group, Duration time, std::size_t tokens, Instant now) {
  Lane& lane = lanes_[engine];
  --lane.sent;
  if (--lane.groups.at(group) == 0) {
    lane.groups.erase(group);
  }
  lane.last_answer = now;
  if (tokens > 0) {
    const double pace = to_seconds(time) / static_cast<double>(tokens);
    lane.pace += (lane.pace > 0 ? kWeightOfNewPace : 1) * (pace - lane.pace);
    lane.has_answered = true;
  }
}

void Routes::release(int engine) {
  Lane& lane = lanes_[engine];
  lane.sent = 0;
  lane.groups.clear();
  for (const GroupKey group : std::exchange(lane.residents, {})) {
    homes_.erase(group);
  }
  for (const Ticket& ticket : std::exchange(lane.queue, {})) {
    add(ticket);
  }
}

std::optional<Routes::Shedding> Routes::shedding(std::span<const int> open) const {
  const double best = best_pace(open);
  std::size_t idle = 0;
  Shedding shedding{.due = Instant::max()};
  for (const int engine : open) {
    const Lane& lane = lanes_[engine];
    const bool is_slow = slowness_of(lane.pace, best) > 1;
    const bool is_crowded = lane.groups.size() > 1 && lane.load() > quarter_of(capacity_);
    if (lane.load() == 0 && !is_slow) {
      ++idle;
      shedding.due = std::min(shedding.due, lane.last_answer + kIdleBeforeShedding);
    } else if (lane.sent > 0 && (is_slow || is_crowded) && lane.sheds < kMostShedsOnAVersion) {
      shedding.engines.push_back(engine);
    }
  }
  if (idle == 0 || shedding.engines.empty()) {
    return std::nullopt;
  }
  shedding.due = std::max(shedding.due, last_shed_ + kIdleBeforeShedding);
  std::ranges::stable_sort(shedding.engines, std::greater(), [&](int engine) {
    return lanes_[engine].load() * slowness_of(lanes_[engine].pace, best);
  });
  shedding.engines.resize(std::min(idle, shedding.engines.size()));
  return shedding;
}

void Routes::on_shed(int engine, Instant now) {
  ++lanes_[engine].sheds;
  last_shed_ = now;
}

void Routes::on_new_version(Instant now) {
  for (Lane& lane : lanes_) {
    lane.pace = std::exchange(lane.has_answered, false) ? lane.pace : 0;
    lane.last_answer = now;
    lane.sheds = 0;
  }
}

}  // namespace baton::core
