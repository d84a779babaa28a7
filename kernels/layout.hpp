#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "kernels/dtype.hpp"

namespace baton::kernels {

enum class Layout : std::uint8_t { canonical, transposed, blocked };

/// In canonical form an expert's w13 is [2I, H] with the gate's rows first, and its w2 is [H, I].
enum class Role : std::uint8_t { w13, w2 };

enum class Direction : std::uint8_t { to_runtime, to_canonical };

std::string_view name_of(Layout layout);
std::string_view name_of(Role role);
std::optional<Layout> parse_layout(std::string_view name);
std::optional<Role> parse_role(std::string_view name);

/// One expert's matrix. Rows and columns are the canonical ones, whatever its layout.
struct ExpertShape {
  Role role;
  DType dtype;
  std::uint64_t rows;
  std::uint64_t columns;
};

/// Why such a matrix cannot take the layout, with the numbers; nothing if it can.
std::optional<std::string> layout_obstacle(const ExpertShape& shape, Layout layout);

}  // namespace baton::kernels
