#pragma once

#include <bit>
#include <cstdint>
#include <string_view>

namespace baton::protocol {

static_assert(std::endian::native == std::endian::little, "array frames are sent as they lie in memory");

template <class T>
inline constexpr std::string_view kArrayDType{};
template <>
inline constexpr std::string_view kArrayDType<std::int32_t> = "int32";
template <>
inline constexpr std::string_view kArrayDType<std::uint64_t> = "uint64";
template <>
inline constexpr std::string_view kArrayDType<float> = "float32";

}  // namespace baton::protocol
