#pragma once

#include <span>
#include <string>

namespace baton::job {

/// Names the likely cause of a syntax error in the last of `lines`, given yaml-cpp's `complaint`, which is
/// "illegal map value" for most slips.
std::string explain_syntax_error(std::span<const std::string> lines, const std::string& complaint);

}  // namespace baton::job
