#pragma once

#include <algorithm>
#include <boost/json/value.hpp>
#include <optional>

#include "coordinator/job/origins.hpp"
#include "coordinator/job/problems.hpp"

namespace baton::job {

/// What rules are written with: a resolved job's values by their dotted keys, and a way to refuse one.
class Review {
 public:
  Review(const boost::json::value& job, const Origins& origins, Problems& problems)
      : job_(job), origins_(origins), problems_(problems) {}

 protected:
  /// Nothing if the cluster's keys are refused.
  std::optional<std::int64_t> engine_devices() const {
    const auto devices = integer("cluster.devices");
    if (!devices || find("cluster.placement") == nullptr || find("cluster.trainer_devices") == nullptr) {
      return std::nullopt;
    }
    const bool separate = is("cluster.placement", "separate");
    const std::int64_t trainers = separate ? integer("cluster.trainer_devices").value_or(*devices / 2) : 0;
    return trainers < *devices ? std::optional(*devices - trainers) : std::nullopt;
  }

  const boost::json::value* find(std::string key) const {
    std::erase(key, ']');
    std::ranges::replace_if(key, [](char c) { return c == '.' || c == '['; }, '/');
    boost::system::error_code absent;
    return job_.find_pointer("/" + key, absent);
  }

  bool is(const std::string& key, const boost::json::value& expected) const {
    const boost::json::value* const value = find(key);
    return value != nullptr && *value == expected;
  }

  /// Whether the user gave the key a valid value other than null.
  bool is_set(const std::string& key) const {
    return origins_.was_written(key) && find(key) != nullptr && !is(key, nullptr);
  }

  std::optional<std::int64_t> integer(const std::string& key) const {
    const boost::json::value* const value = find(key);
    return value == nullptr || value->is_null() ? std::nullopt : std::optional(value->as_int64());
  }

  std::string text(const std::string& key) const { return std::string(find(key)->as_string()); }

  std::string cite(const std::string& key) const {
    return fmt::format("{} ({})", key, origins_.was_written(key) ? origins_.place_of(key) : "by default");
  }

  template <class... Args>
  void refuse(const std::string& key, fmt::format_string<Args...> message, Args&&... args) {
    problems_.add(origins_.place_of(key), key, fmt::format(message, std::forward<Args>(args)...));
  }

 private:
  const boost::json::value& job_;
  const Origins& origins_;
  Problems& problems_;
};

}  // namespace baton::job
