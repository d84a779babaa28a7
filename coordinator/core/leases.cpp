#include "coordinator/core/leases.hpp"

#include <fmt/core.h>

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

std::string format_bytes(std::uint64_t bytes) {
  auto amount = static_cast<double>(bytes) / 1024;
  for (const char* unit : {"KiB", "MiB", "GiB"}) {
    if (amount < 1024) {
      return fmt::format("{:.1f} {}", amount, unit);
    }
    amount /= 1024;
  }
  return fmt::format("{:.1f} TiB", amount);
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

bool Lease::give_up(const Holdings& holdings) {
  return std::erase_if(held_, [&](Holding holding) { return holdings.contains(holding); }) > 0;
}

std::string Lease::describe() const {
  return fmt::format("{}, of a budget of {}", footprint_.describe(held_), format_bytes(budget_));
}

}  // namespace baton::core
