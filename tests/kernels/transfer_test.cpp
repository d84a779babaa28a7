#include <gmock/gmock.h>

#include <cstring>
#include <random>

#include "tests/kernels/backends.hpp"

namespace baton::kernels {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct Case {
  DType from;
  DType to;
  std::uint64_t elements;
  std::uint64_t position = 0;
  /// In elements.
  std::size_t source_skew = 0;
  std::size_t destination_skew = 0;
  bool writes = true;
};

constexpr std::pair<DType, DType> kConversions[] = {{DType::uint8, DType::uint8},
                                                    {DType::bfloat16, DType::bfloat16},
                                                    {DType::int64, DType::int64},
                                                    {DType::float32, DType::bfloat16},
                                                    {DType::bfloat16, DType::float32}};

class Transfers : public BackendTest {
 protected:
  void expect_match(const std::vector<Case>& cases, Reuse reuse = Reuse::soon, bool with_digests = true) {
    Image image;
    std::vector<std::pair<std::size_t, std::size_t>> offsets;
    for (const Case& c : cases) {
      const std::size_t source = image.add(random_bytes(c.elements * size_of(c.from), offsets.size()),
                                           c.source_skew * size_of(c.from));
      offsets.emplace_back(source,
                           image.reserve(c.elements * size_of(c.to), c.destination_skew * size_of(c.to)));
    }
    std::vector<std::vector<TransferDigests>> results;
    expect_same_as_reference(image, [&](Kernels& kernels, std::byte* base) {
      std::vector<Transfer> transfers;
      for (std::size_t i = 0; i < cases.size(); ++i) {
        const Case& c = cases[i];
        transfers.push_back({base + offsets[i].first, c.writes ? base + offsets[i].second : nullptr,
                             c.elements, c.from, c.to, digest_key(std::to_string(i)), c.position});
      }
      const TransferDigests stale{1, 2};
      kernels.transfer(transfers, results.emplace_back(with_digests ? cases.size() : 0, stale), reuse);
    });
    for (std::size_t i = 0; i < results[0].size(); ++i) {
      ASSERT_EQ(results[1][i].read, results[0][i].read) << "transfer " << i;
      ASSERT_EQ(results[1][i].converted, results[0][i].converted) << "transfer " << i;
    }
  }

  template <class To, class From>
  std::vector<To> converted(const std::vector<From>& values, DType from, DType to) {
    Image image;
    const std::size_t source = image.add(bytes_of(values));
    const std::size_t destination = image.reserve(values.size() * sizeof(To));
    const Bytes after = run(image, [&](Kernels& kernels, std::byte* base) {
      const Transfer transfer{base + source, base + destination, values.size(), from, to, 0, 0};
      kernels.transfer({&transfer, 1}, {}, Reuse::soon);
    });
    std::vector<To> result(values.size());
    std::memcpy(result.data(), &after[destination], values.size() * sizeof(To));
    return result;
  }
};

std::vector<Case> awkward_cases() {
  std::mt19937_64 random(1);
  std::vector<Case> cases;
  for (const auto& [from, to] : kConversions) {
    for (const std::uint64_t elements : {0, 1, 3, 15, 16, 17, 63, 65, 2047, 2048, 4096, 4097, 8256, 20001}) {
      cases.push_back({from, to, elements});
      cases.push_back({from, to, elements, 16 * (random() % 999), 16, 48});
      cases.push_back({from, to, elements, random() % 9999, random() % 64, random() % 64});
      cases.push_back({from, to, elements, random() >> 24, random() % 64, 0, false});
    }
  }
  return cases;
}

TEST_P(Transfers, OddSizesPositionsAndAddressesMatchTheReference) { expect_match(awkward_cases()); }

TEST_P(Transfers, StreamingStoresGiveTheSameBytes) { expect_match(awkward_cases(), Reuse::late); }

TEST_P(Transfers, DigestsMayBeLeftOut) {
  expect_match(awkward_cases(), Reuse::soon, false);
  expect_match(awkward_cases(), Reuse::late, false);
}

TEST_P(Transfers, ItemsThatSpanManyTasksMatchTheReference) {
  expect_match({{DType::bfloat16, DType::bfloat16, 1'500'001, 7, 1, 3},
                {DType::float32, DType::bfloat16, 700'003, 4096},
                {DType::uint8, DType::uint8, 2'000'000, 0, 0, 0, false}},
               Reuse::late);
}

TEST_P(Transfers, FifteenThousandSmallItemsMatchTheReference) {
  std::vector<Case> cases;
  cases.reserve(15'000);
  for (std::uint64_t i = 0; i < 15'000; ++i) {
    cases.push_back({DType::bfloat16, DType::bfloat16, i % 97, i});
  }
  expect_match(cases);
}

TEST_P(Transfers, EmptyListsAndItemsNeedNoMemory) {
  run({}, [](Kernels& kernels, std::byte*) {
    kernels.transfer({}, {}, Reuse::soon);
    const Transfer empty{nullptr, nullptr, 0, DType::float32, DType::bfloat16, 1, 5};
    TransferDigests digests{1, 2};
    kernels.transfer({&empty, 1}, {&digests, 1}, Reuse::soon);
    EXPECT_EQ(digests.read, 0);
    EXPECT_EQ(digests.converted, 0);
  });
}

TEST_P(Transfers, NarrowingRoundsToNearestEvenAndKeepsNan) {
  const std::pair<std::uint32_t, std::uint16_t> known[] = {
      {0x3F80FFFF, 0x3F81}, {0x3F808000, 0x3F80}, {0x3F818000, 0x3F82}, {0x3F808001, 0x3F81},
      {0x80000000, 0x8000}, {0x00018000, 0x0002}, {0x7F7FFFFF, 0x7F80}, {0xFF800000, 0xFF80},
      {0x7F800001, 0x7FFF}, {0xFFFFFFFF, 0x7FFF}, {0x7FC00000, 0x7FFF}};
  std::vector<std::uint32_t> wide;
  std::vector<std::uint16_t> narrow;
  for (std::size_t i = 0; i < 5 * std::size(known); ++i) {
    wide.push_back(known[i % std::size(known)].first);
    narrow.push_back(known[i % std::size(known)].second);
  }
  EXPECT_EQ(converted<std::uint16_t>(wide, DType::float32, DType::bfloat16), narrow);
}

TEST_P(Transfers, WideningKeepsEveryBitPattern) {
  std::vector<std::uint16_t> narrow;
  std::vector<std::uint32_t> wide;
  for (std::uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    narrow.push_back(bits);
    wide.push_back(bits << 16);
  }
  EXPECT_EQ(converted<std::uint32_t>(narrow, DType::bfloat16, DType::float32), wide);
}

TEST_P(Transfers, ABadItemIsNamedAndNothingIsWritten) {
  Image image;
  const std::size_t source = image.add(random_bytes(64, 1));
  const std::size_t destination = image.reserve(64);
  const Bytes after = run(image, [&](Kernels& kernels, std::byte* base) {
    const Transfer good{base + source, base + destination, 16, DType::float32, DType::float32, 0, 0};
    const auto expect_refusal = [&](auto Transfer::* field, auto value, const std::string& reason) {
      std::vector transfers{good, good};
      transfers[1].*field = value;
      EXPECT_THAT([&] { kernels.transfer(transfers, {}, Reuse::soon); },
                  ThrowsMessage<std::invalid_argument>(HasSubstr("transfer 1: " + reason)));
    };
    expect_refusal(&Transfer::to, DType::float16, "cannot convert float32 to float16");
    expect_refusal(&Transfer::source, nullptr, "the source address is null");
    expect_refusal(&Transfer::destination, base + destination + 2, "the destination address is not aligned");
    expect_refusal(&Transfer::destination, base + source + 60, "the destination overlaps the source");
    expect_refusal(&Transfer::elements, ~std::uint64_t{0}, "18446744073709551615 x 1 elements exceed");
    std::vector<TransferDigests> two(2);
    EXPECT_THROW(kernels.transfer({&good, 1}, two, Reuse::soon), std::invalid_argument);
  });
  EXPECT_EQ(after, image.bytes());
}

INSTANTIATE_TEST_SUITE_P(, Transfers, testing::ValuesIn(all_backends()), testing::PrintToStringParamName());

TEST(CudaKernels, AMissingDeviceIsNamed) {
  EXPECT_THAT([] { make_cuda_kernels(9999); }, ThrowsMessage<std::runtime_error>(HasSubstr("cuda:9999: ")));
}

TEST(SimdKernels, ZeroThreadsAreRefused) { EXPECT_THROW(make_simd_kernels(0), std::invalid_argument); }

}  // namespace
}  // namespace baton::kernels
