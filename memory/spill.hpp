#pragma once

#include <filesystem>

#include "memory/region.hpp"

namespace baton::memory {

/// Writes a region's contents to a nameless file in `folder`, which lasts as long as the descriptor.
Descriptor spill(const Region& region, const std::filesystem::path& folder);
void restore_spill(const Descriptor& file, Region& region);

}  // namespace baton::memory
