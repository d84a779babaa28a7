#pragma once

#include <string>
#include <vector>

#include "coordinator/core/plan.hpp"

// What was decided, in lines for people.
namespace baton::core {

/// The model, what is quantized, and the engine's shape.
std::vector<std::string> summarize_model(const Plan& plan);

/// With the data, the devices, the memory and the update.
std::vector<std::string> summarize_job(const job::Job& job, const Plan& plan,
                                       const protocol::Prepared& prepared, const Machine& machine);

/// Such as "mlp.{gate_proj, up_proj}, lm_head".
std::string join_modules(const std::vector<std::string>& modules);

/// Such as "1 rank" and "2 ranks".
std::string count_of(std::uint64_t count, std::string_view noun);

}  // namespace baton::core
