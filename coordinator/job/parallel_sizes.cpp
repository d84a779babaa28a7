#include "coordinator/job/parallel_sizes.hpp"

#include <algorithm>
#include <numeric>
#include <optional>

#include "coordinator/job/schema.hpp"

namespace baton::job {
namespace {

namespace json = boost::json;

json::value* find(json::value& job, std::string_view pointer) {
  boost::system::error_code absent;
  return job.find_pointer(pointer, absent);
}

std::optional<std::int64_t> integer_at(json::value& job, std::string_view pointer) {
  const json::value* const value = find(job, pointer);
  return value != nullptr && value->is_int64() ? std::optional(value->get_int64()) : std::nullopt;
}

}  // namespace

void fill_parallel_sizes(Resolved& job) {
  json::value* const section = find(job.value, "/engine/parallel");
  const auto is_valid = [&](std::string_view key) { return section->as_object().contains(key); };
  if (section == nullptr || !is_valid("ranks") || !std::ranges::all_of(kParallelSizes, is_valid)) {
    return;
  }
  std::int64_t multiple = 1;
  for (const std::string_view key : kParallelSizes) {
    if (section->at(key).is_null()) {
      section->at(key) = section->at("tp");
    }
    multiple = std::lcm(multiple, section->at(key).as_int64());
  }
  if (section->at("ranks").is_null()) {
    section->at("ranks") = multiple;
  }
  job.shown.at("engine").at("parallel") = *section;
}

void fit_cluster_to_one_engine(Resolved& job) {
  const json::value* const placement = find(job.value, "/cluster/placement");
  if (placement == nullptr) {
    return;
  }
  // An engine past the limit is left to the rules, which refuse it for not fitting.
  const auto engine =
      std::min<std::int64_t>(integer_at(job.value, "/engine/parallel/ranks").value_or(1), kMaxDevices);
  const std::int64_t trainers =
      *placement == "separate" ? integer_at(job.value, "/cluster/trainer_devices").value_or(engine) : 0;
  for (json::value* const form : {&job.value, &job.shown}) {
    form->at("cluster").at("devices") = engine + trainers;
  }
}

}  // namespace baton::job
