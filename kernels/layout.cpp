#include "kernels/layout.hpp"

#include <fmt/core.h>

#include <array>

#include "kernels/blocked.hpp"

namespace baton::kernels {
namespace {

std::optional<std::string> blocked_obstacle(const ExpertShape& shape) {
  if (size_of(shape.dtype) != 2) {
    return fmt::format("the blocked layout needs 2-byte elements, not {}", name_of(shape.dtype));
  }
  const bool gated = shape.role == Role::w13;
  const std::uint64_t row_multiple = gated ? 2 * kPieceElements : kPieceElements;
  if (shape.rows % row_multiple == 0 && shape.columns % kPieceElements == 0) {
    return std::nullopt;
  }
  return fmt::format(
      "the blocked layout needs a hidden size H and an expert width I that are multiples of {}, "
      "but {} is [{}, {}]",
      kPieceElements, gated ? "w13 [2I, H]" : "w2 [H, I]", shape.rows, shape.columns);
}

}  // namespace

std::string_view name_of(Layout layout) {
  constexpr std::array<std::string_view, 3> names{"canonical", "transposed", "blocked"};
  return names.at(static_cast<std::size_t>(layout));
}

std::string_view name_of(Role role) { return role == Role::w13 ? "w13" : "w2"; }

std::optional<Layout> parse_layout(std::string_view name) {
  for (const Layout layout : {Layout::canonical, Layout::transposed, Layout::blocked}) {
    if (name_of(layout) == name) {
      return layout;
    }
  }
  return std::nullopt;
}

std::optional<Role> parse_role(std::string_view name) {
  if (name == "w13") {
    return Role::w13;
  }
  if (name == "w2") {
    return Role::w2;
  }
  return std::nullopt;
}

std::optional<std::string> layout_obstacle(const ExpertShape& shape, Layout layout) {
  if (layout == Layout::blocked) {
    return blocked_obstacle(shape);
  }
  if (layout == Layout::transposed && size_of(shape.dtype) != 2 && size_of(shape.dtype) != 4) {
    return fmt::format("the transposed layout needs 2- or 4-byte elements, not {}", name_of(shape.dtype));
  }
  return std::nullopt;
}

}  // namespace baton::kernels
