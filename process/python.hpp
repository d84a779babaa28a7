#pragma once

#include <string>
#include <vector>

#include "process/children.hpp"

namespace baton::process {

/// The interpreter that has the package: BATON_PYTHON, or else the one beside this program.
std::string own_python();

/// A command in the environment of a job's Python processes, where "python" means the given interpreter.
Command python_side_command(const std::string& python, int threads, std::vector<std::string> arguments);

/// The arguments that run one of the package's modules.
std::vector<std::string> python_module(const std::string& python, const std::string& module);

}  // namespace baton::process
