#include "tests/kernels/backends.hpp"

#include <hwy/targets.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <random>

#ifdef BATON_HAS_CUDA
#include <cuda_runtime_api.h>
#endif

#include "tests/kernels/host_device.hpp"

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

#ifdef BATON_HAS_CUDA
Bytes run_on_gpu(Kernels& kernels, const Image& image,
                 const std::function<void(Kernels&, std::byte*)>& call) {
  Bytes bytes = image.bytes();
  void* base = nullptr;
  EXPECT_EQ(cudaMalloc(&base, bytes.size()), cudaSuccess);
  const std::unique_ptr<void, decltype(&cudaFree)> owner(base, cudaFree);
  EXPECT_EQ(cudaMemcpy(base, bytes.data(), bytes.size(), cudaMemcpyHostToDevice), cudaSuccess);
  // A copy from pageable memory may return before its last bytes arrive.
  EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
  call(kernels, static_cast<std::byte*>(base));
  EXPECT_EQ(cudaMemcpy(bytes.data(), base, bytes.size(), cudaMemcpyDeviceToHost), cudaSuccess);
  return bytes;
}
#endif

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
  backends.push_back({"grid_on_host", [] { return std::make_unique<cuda::GridKernels<HostDevice>>(); }});
  backends.push_back({"cuda", [] { return make_cuda_kernels(0); }, 0, true});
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
  try {
    kernels_ = GetParam().make();
  } catch (const std::runtime_error& error) {
    const char* required = std::getenv("BATON_REQUIRE_GPU");
    if (!GetParam().on_gpu || (required != nullptr && required == std::string_view("1"))) {
      FAIL() << error.what();
    }
    GTEST_SKIP() << "needs a GPU: " << error.what();
  }
}

void BackendTest::TearDown() { hwy::SetSupportedTargetsForTest(0); }

Bytes BackendTest::run(const Image& image, const Call& call) {
#ifdef BATON_HAS_CUDA
  if (GetParam().on_gpu) {
    return run_on_gpu(*kernels_, image, call);
  }
#endif
  return run_on_host(*kernels_, image, call);
}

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
