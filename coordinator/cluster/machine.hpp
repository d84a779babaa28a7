#pragma once

#include "coordinator/core/hardware.hpp"

namespace baton::cluster {

/// This machine, with no folder for sockets yet.
core::Machine inspect_machine();

}  // namespace baton::cluster
