#include <gmock/gmock.h>

#include <random>

#include "tests/weights/models.hpp"
#include "worker/intake.hpp"

namespace baton::worker {
namespace {

using kernels::Layout;
using Bytes = std::vector<std::byte>;
using testing::HasSubstr;
using testing::Optional;

constexpr std::uint64_t kBucket = 4096;

struct Case {
  std::string device;
  Layout layout;
  int hidden;
};

/// The trainer's part is played here, on the worker's own staging buffer.
class ArenaTest : public testing::TestWithParam<Case> {
 protected:
  void SetUp() override {
    const auto& [device, layout, hidden] = GetParam();
    try {
      kernels = make_kernels();
    } catch (const std::exception& error) {
      ASSERT_EQ(std::getenv("BATON_REQUIRE_GPU"), nullptr) << error.what();
      GTEST_SKIP() << error.what();
    }
    arena.emplace(manifest, layout, *kernels, device, kBucket);
    intake.emplace(manifest, *arena, make_kernels(), device, kBucket, true);
    intake->staging().allocate();
    arena->wake();
  }

  static std::unique_ptr<kernels::Kernels> make_kernels() {
    return GetParam().device == "cpu" ? kernels::make_simd_kernels(2) : kernels::make_cuda_kernels(0);
  }

  void copy(unsigned seed) {
    std::vector<protocol::OfferedTensor> offered;
    std::vector<Bytes> sources;
    std::mt19937 random(seed);
    for (const weights::Parameter& parameter : manifest.parameters()) {
      offered.push_back({parameter.name, "float32", parameter.tensors.shape});
      std::uint64_t bytes = 4;
      for (const std::uint64_t extent : parameter.tensors.shape) {
        bytes *= extent;
      }
      std::ranges::generate(sources.emplace_back(bytes), [&] { return static_cast<std::byte>(random()); });
    }
    const auto plan = intake->make_plan(offered);
    intake->begin(plan);
    const auto reference = kernels::make_reference_kernels();
    for (std::size_t bucket = 0; bucket < plan->buckets.size(); ++bucket) {
      const protocol::Fill fill = intake->fill_request(*plan, {}, bucket);
      std::vector<kernels::Digest> sent;
      for (auto row = fill.pieces.begin(); row != fill.pieces.end(); row += 6) {
        const std::byte* source = sources[row[0]].data() + row[1];
        intake->staging().write(row[3], {source, row[2]});
        const kernels::Transfer read{source, nullptr, row[2], kernels::DType::uint8, kernels::DType::uint8,
                                     row[4], row[5]};
        kernels::TransferDigests digests{};
        reference->transfer({&read, 1}, {&digests, 1}, kernels::Reuse::soon);
        sent.push_back(digests.read);
      }
      intake->absorb(bucket, sent);
    }
  }

  Bytes contents() {
    Bytes bytes;
    for (const weights::Tensor& tensor : manifest.tensors()) {
      const std::size_t size = tensor.elements * kernels::size_of(tensor.dtype);
      bytes.resize(bytes.size() + size);
      arena->region().read(tensor.offset, std::span(bytes).last(size));
    }
    return bytes;
  }

  std::optional<std::string> digest_fault() { return intake->ledger().digest_fault(arena->read_back()); }

  weights::Manifest manifest = weights::tiny_manifest(3, GetParam().hidden);
  std::unique_ptr<kernels::Kernels> kernels;
  std::optional<Arena> arena;
  std::optional<Intake> intake;
};

TEST_P(ArenaTest, TheDigestPassesOnlyOnceFinalizeHasRun) {
  copy(1);
  EXPECT_EQ(intake->ledger().coverage_fault(), std::nullopt);
  EXPECT_THAT(digest_fault(), Optional(HasSubstr("different in the engine's memory: experts.0.gate")));
  arena->finalize();
  EXPECT_EQ(digest_fault(), std::nullopt);
}

TEST_P(ArenaTest, FinalizeTwiceChangesNothingAndNeitherDoesItsInverse) {
  copy(1);
  const Bytes canonical = contents();
  arena->finalize();
  const Bytes runtime = contents();
  EXPECT_NE(runtime, canonical);
  arena->finalize();
  EXPECT_EQ(contents(), runtime);
  arena->to_canonical();
  arena->to_canonical();
  EXPECT_EQ(contents(), canonical);
}

TEST_P(ArenaTest, OneFlippedBitAnywhereIsNamed) {
  copy(1);
  arena->finalize();
  flip_bit(arena->region(), manifest.arena_bytes() - 1);
  EXPECT_EQ(digest_fault(), "different in the engine's memory: experts.2.down");
}

TEST_P(ArenaTest, ParkedWeightsComeBackAsTheyWereAtTheSameAddress) {
  copy(1);
  arena->finalize();
  const Bytes before = contents();
  const std::byte* address = arena->region().data();
  for (int turn = 0; turn < 3; ++turn) {
    arena->park(testing::TempDir());
    arena->wake();
  }
  EXPECT_EQ(arena->region().data(), address);
  EXPECT_EQ(contents(), before);
  EXPECT_EQ(arena->layout(), GetParam().layout);
}

TEST_P(ArenaTest, AnUpdateGivesTheSameBytesWithAndWithoutSleep) {
  copy(1);
  arena->finalize();
  copy(2);
  arena->finalize();
  const Bytes awake = contents();
  arena->discard();
  arena->wake();
  copy(2);
  arena->finalize();
  EXPECT_EQ(contents(), awake);
  EXPECT_EQ(digest_fault(), std::nullopt);
}

auto cases_on(const std::string& device) {
  // Hidden size equal to the expert width, and twice it: the shapes at which a guess from the shape fails.
  return testing::Values(Case{device, Layout::transposed, 128}, Case{device, Layout::transposed, 256},
                         Case{device, Layout::blocked, 128}, Case{device, Layout::blocked, 256});
}

std::string case_name(const testing::TestParamInfo<Case>& info) {
  return fmt::format("{}_{}", name_of(info.param.layout), info.param.hidden);
}

INSTANTIATE_TEST_SUITE_P(Cpu, ArenaTest, cases_on("cpu"), case_name);
INSTANTIATE_TEST_SUITE_P(Cuda, ArenaTest, cases_on("cuda:0"), case_name);

}  // namespace
}  // namespace baton::worker
