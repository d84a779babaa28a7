#pragma once

#include <string>

namespace baton::job {

/// The keys of a job file as a JSON Schema, for editors. It knows no rule that involves two keys or a file.
std::string json_schema();

}  // namespace baton::job
