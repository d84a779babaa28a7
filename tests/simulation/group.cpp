#include "tests/simulation/group.hpp"

#include "tests/simulation/judge.hpp"

namespace baton::simulation {

using namespace protocol;

void Group::join(Process& rank, Duration limit, Done done) {
  if (!members_.emplace(rank.peer(), &rank).second) {
    violate("rendezvous", "{} is sent to the rendezvous of its predecessor", name_of(rank.peer()));
  }
  all_reduce(rank, 0, limit, std::move(done));
}

void Group::all_reduce(Process& rank, std::uint64_t value, Duration limit, Done done) {
  waiting_.emplace_back(&rank, std::move(done));
  sum_ += value;
  if (broken_) {
    end_round(std::nullopt);
  } else if (waiting_.size() == size_) {
    end_round(sum_);
  } else {
    rank.after(limit, [this, round = round_] {
      if (round == round_) {
        end_round(std::nullopt);
      }
    });
  }
}

void Group::mourn(const Process& dead) {
  if (const auto member = members_.find(dead.peer()); member != members_.end() && member->second == &dead) {
    end_round(std::nullopt);
  }
}

void Group::end_round(std::optional<std::uint64_t> sum) {
  broken_ = !sum;
  sum_ = 0;
  ++round_;
  for (auto& [rank, done] : std::exchange(waiting_, {})) {
    // A sibling's error may reach the coordinator before or after the news of the death that caused it.
    rank->after(Milliseconds(sum ? 1 : 10), [sum, done = std::move(done)] { done(sum); });
  }
}

}  // namespace baton::simulation
