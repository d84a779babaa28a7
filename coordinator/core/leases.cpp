#include "coordinator/core/leases.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "protocol/vocabulary.hpp"

namespace baton::core {

std::uint64_t Footprint::of(Holding holding) const {
  return std::array{staging, engine_weights, kv_cache, trainer_weights, optimizer}.at(
      static_cast<std::size_t>(holding));
}

std::uint64_t Footprint::of(const Holdings& holdings) const {
  std::uint64_t total = 0;
  for (const Holding holding : holdings) {
    total += of(holding);
  }
  return total;
}

std::string Footprint::describe(const Holdings& holdings) const {
  std::string text;
  for (const Holding holding : holdings) {
    text += fmt::format("{}{} {}", text.empty() ? "" : ", ", protocol::name_of(holding),
                        format_bytes(of(holding)));
  }
  return text;
}

Holdings all_holdings() {
  using enum Holding;
  return {staging, engine_weights, kv_cache, trainer_weights, optimizer};
}

Holdings peak_holdings(const Footprint& footprint, bool separate, bool offload) {
  using enum Holding;
  if (!separate && !offload) {
    return all_holdings();
  }
  const Holdings rollout{staging, engine_weights, kv_cache};
  const Holdings training{staging, trainer_weights, optimizer};
  const Holdings update{staging, trainer_weights, engine_weights};
  return std::ranges::max({rollout, training, separate ? training : update}, {},
                          [&](const Holdings& held) { return footprint.of(held); });
}

std::string format_bytes(std::uint64_t bytes) {
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB"}) {
    if (amount < 1024) {
      return fmt::format("{:.1f} {}", amount, unit);
    }
    amount /= 1024;
  }
  return fmt::format("{:.1f} GiB", amount);
}

bool Lease::take(const Holdings& holdings) {
  Holdings wanted = held_;
  wanted.insert(holdings.begin(), holdings.end());
  if (footprint_.of(wanted) > budget_) {
    return false;
  }
  held_ = std::move(wanted);
  return true;
}

void Lease::give_up(const Holdings& holdings) {
  std::erase_if(held_, [&](Holding holding) { return holdings.contains(holding); });
}

std::string Lease::describe() const {
  return fmt::format("{}, of a budget of {}", footprint_.describe(held_), format_bytes(budget_));
}

}  // namespace baton::core
