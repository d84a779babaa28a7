#include "tests/kernels/backends.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstring>
#include <random>

namespace baton::kernels {
namespace {

constexpr std::size_t kAlignment = 256;
constexpr std::byte kGuard{0xA5};

Bytes run_on_host(Kernels& kernels, const Image& image,
                  const std::function<void(Kernels&, std::byte*)>& call) {
  Bytes memory(image.bytes().size() + kAlignment);
  std::byte* base = memory.data() + -reinterpret_cast<std::uintptr_t>(memory.data()) % kAlignment;
  std::ranges::copy(image.bytes(), base);
  call(kernels, base);
  return {base, base + image.bytes().size()};
}

}  // namespace

Bytes random_bytes(std::size_t count, std::uint64_t seed) {
  std::mt19937_64 random(seed);
  Bytes bytes(count);
  for (std::size_t i = 0; i < count; i += 8) {
    const std::uint64_t word = random();
    std::memcpy(&bytes[i], &word, std::min<std::size_t>(8, count - i));
  }
  return bytes;
}

std::ostream& operator<<(std::ostream& stream, const Backend& backend) { return stream << backend.name; }

std::vector<Backend> all_backends() {
  std::vector<Backend> backends{{"reference", make_reference_kernels},
                                {"one_thread", [] { return make_simd_kernels(1); }}};
  for (const std::int64_t target : hwy::SupportedAndGeneratedTargets()) {
    backends.push_back({hwy::TargetName(target), [] { return make_simd_kernels(3); }, target});
  }
  return backends;
}

std::size_t Image::add(const Bytes& contents, std::size_t skew) {
  const std::size_t offset = reserve(contents.size(), skew);
  std::ranges::copy(contents, bytes_.data() + offset);
  return offset;
}

std::size_t Image::reserve(std::size_t bytes, std::size_t skew) {
  const std::size_t offset = (bytes_.size() / kAlignment + 1) * kAlignment + skew;
  bytes_.resize(offset + bytes + kAlignment, kGuard);
  return offset;
}

void BackendTest::SetUp() {
  hwy::SetSupportedTargetsForTest(GetParam().highway_target);
  kernels_ = GetParam().make();
}

void BackendTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

Bytes BackendTest::run(const Image& image, const Call& call) { return run_on_host(*kernels_, image, call); }

Bytes BackendTest::run_reference(const Image& image, const Call& call) {
  return run_on_host(*make_reference_kernels(), image, call);
}

void BackendTest::expect_same_as_reference(const Image& image, const Call& call) {
  const Bytes expected = run_reference(image, call);
  const Bytes actual = run(image, call);
  const auto [want, got] = std::ranges::mismatch(expected, actual);
  if (want != expected.end()) {
    ADD_FAILURE() << "byte " << want - expected.begin() << " is " << std::to_integer<int>(*got) << ", not "
                  << std::to_integer<int>(*want);
  }
}

}  // namespace baton::kernels
