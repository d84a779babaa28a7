#pragma once

#include <string>

#include "coordinator/core/plan.hpp"

// What `baton plan` prints, as docs/plan.md defines it.
namespace baton::coordinator {

std::string plan_json(const core::Plan& plan, const job::Job& job);
std::string plan_text(const core::Plan& plan, const job::Job& job);

}  // namespace baton::coordinator
