#pragma once

#include <boost/describe/enum.hpp>
#include <cstdint>
#include <set>
#include <string>

namespace baton::core {

/// The large uses of a device's memory. Staging is always held, and the others can take turns.
BOOST_DEFINE_ENUM_CLASS(Holding, staging, engine_weights, kv_cache, trainer_weights, optimizer)

using Holdings = std::set<Holding>;

inline const Holdings kWholeEngine{Holding::engine_weights, Holding::kv_cache};

/// The bytes that each holding takes on one device.
struct Footprint {
  /// With the workbench on which weights are quantized.
  std::uint64_t staging;
  std::uint64_t engine_weights;
  std::uint64_t kv_cache;
  std::uint64_t trainer_weights;
  /// With the gradients.
  std::uint64_t optimizer;

  std::uint64_t of(Holding holding) const;
  std::uint64_t of(const Holdings& holdings) const;
  /// Such as "staging 8.0 MiB, kv_cache 1.2 GiB".
  std::string describe(const Holdings& holdings) const;
};

std::string format_bytes(std::uint64_t bytes);

/// Who holds one device's memory. A lease is taken before the memory, and given up only after it is free.
class Lease {
 public:
  Lease(const Footprint& footprint, std::uint64_t budget) : footprint_(footprint), budget_(budget) {}

  /// False, with nothing taken, if that would pass the budget.
  [[nodiscard]] bool take(const Holdings& holdings);
  /// False if none of them was held.
  bool give_up(const Holdings& holdings);

  bool holds(Holding holding) const { return held_.contains(holding); }
  const Holdings& held() const { return held_; }
  std::string describe() const;

 private:
  Footprint footprint_;
  std::uint64_t budget_;
  Holdings held_{Holding::staging};
};

}  // namespace baton::core
