#pragma once

#include "coordinator/core/plan.hpp"

namespace baton::core {

/// What the workers are told of the job's server, less what differs by engine. Nothing for the built-in
/// engine. Throws job::BadInput.
std::optional<protocol::Server> plan_server(const job::LoadedJob& loaded, const Plan& plan,
                                            const protocol::Prepared& prepared, const Machine& machine);

}  // namespace baton::core
