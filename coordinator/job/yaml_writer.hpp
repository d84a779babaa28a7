#pragma once

#include <boost/json/value.hpp>
#include <string>

namespace baton::job {

/// YAML that reads back as the same values, with the same types.
std::string write_yaml(const boost::json::value& value);

}  // namespace baton::job
