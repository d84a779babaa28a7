#include "coordinator/core/engines.hpp"

namespace baton::core {
namespace {

template <class Enum>
int& count_in(auto& counts, Enum value) {
  return counts.at(static_cast<std::size_t>(value));
}

}  // namespace

Engines::Engines(int engines) : engines_(engines) {
  count_in(by_health_, Engine().health_) = engines;
  count_in(by_standing_, Engine().standing_) = engines;
}

void Engines::set(Engine& engine, Health health) {
  if (engine.health_ == Health::serving || health == Health::serving) {
    serving_.reset();
  }
  --count_in(by_health_, engine.health_);
  up_ -= engine.is_up() ? 1 : 0;
  engine.health_ = health;
  engine.shadow = Shadow::empty;
  ++count_in(by_health_, health);
  up_ += engine.is_up() ? 1 : 0;
  if (health == Health::serving) {
    engine.failed_updates = 0;
    engine.was_let_down = false;
    engine.catch_up.reset();
    set(engine, engine.standing_ == Standing::newcomer ? Standing::member : engine.standing_);
  }
}

void Engines::set(Engine& engine, Standing standing) {
  --count_in(by_standing_, engine.standing_);
  engine.standing_ = standing;
  ++count_in(by_standing_, standing);
}

void Engines::reset(Engine& engine) {
  set(engine, Health::retired);
  Engine blank;
  blank.health_ = engine.health_;
  blank.standing_ = engine.standing_;
  blank.restarts = engine.restarts;
  engine = std::move(blank);
}

bool Engines::any(std::initializer_list<Health> states) const {
  return std::ranges::any_of(
      states, [&](Health health) { return by_health_.at(static_cast<std::size_t>(health)) > 0; });
}

std::span<const int> Engines::serving() const {
  if (!serving_) {
    serving_.emplace();
    for (int index = 0; index < std::ssize(engines_); ++index) {
      if (engines_[index].health_ == Health::serving) {
        serving_->push_back(index);
      }
    }
  }
  return *serving_;
}

}  // namespace baton::core
