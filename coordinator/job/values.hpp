#pragma once

#include <boost/json/value.hpp>
#include <string>

#include "coordinator/job/node.hpp"
#include "coordinator/job/schema.hpp"

namespace baton::job {

/// The value of a key that holds no other keys, with a duration in seconds and a size in bytes. Throws a
/// Refusal.
boost::json::value read_value(const Key& key, const Node& node);

/// A scalar or null inside a free-form mapping, typed by its spelling. Throws a Refusal.
boost::json::value read_untyped(const Node& node);

/// Of a duration or a size.
std::vector<std::string_view> unit_names(const Key& key);

/// What a key takes, such as "a whole number from 1 to 1024".
std::string expectation(const Key& key);

/// What the user wrote, such as "a list".
std::string describe(const Node& node);

}  // namespace baton::job
