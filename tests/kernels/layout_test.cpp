#include <gmock/gmock.h>

#include <algorithm>

#include "kernels/blocked.hpp"
#include "tests/kernels/backends.hpp"

namespace baton::kernels {
namespace {

using testing::HasSubstr;
using testing::Optional;

struct Case {
  ExpertShape shape;
  Layout layout;
  /// In elements.
  std::size_t skew = 0;
};

class Layouts : public BackendTest {
 protected:
  /// Goes to the runtime layout and from there back, into a third buffer.
  void expect_match(const std::vector<Case>& cases) {
    struct Offsets {
      std::size_t canonical, runtime, restored;
    };
    Image image;
    std::vector<Offsets> offsets;
    for (const Case& c : cases) {
      const std::size_t size = size_of(c.shape.dtype);
      const std::size_t bytes = c.shape.rows * c.shape.columns * size;
      offsets.push_back({image.add(random_bytes(bytes, offsets.size()), c.skew * size),
                         image.reserve(bytes, 3 * c.skew * size), image.reserve(bytes, c.skew * size)});
    }
    expect_same_as_reference(image, [&](Kernels& kernels, std::byte* base) {
      std::vector<Relayout> there;
      std::vector<Relayout> back;
      for (std::size_t i = 0; i < cases.size(); ++i) {
        const Case& c = cases[i];
        there.push_back({base + offsets[i].canonical, base + offsets[i].runtime, c.shape, c.layout});
        back.push_back({base + offsets[i].runtime, base + offsets[i].restored, c.shape, c.layout});
      }
      kernels.to_runtime(there);
      kernels.to_canonical(back);
    });
  }
};

TEST_P(Layouts, BlockedMatchesTheReference) {
  std::vector<Case> cases;
  for (const Role role : {Role::w13, Role::w2}) {
    for (const std::size_t skew : {0, 1, 8}) {
      for (const auto& [rows, columns] :
           {std::pair(128U, 64U), {128, 128}, {384, 192}, {256, 704}, {0, 64}}) {
        cases.push_back({{role, DType::bfloat16, rows, columns}, Layout::blocked, skew});
      }
    }
  }
  cases.push_back({{Role::w2, DType::float16, 64, 64}, Layout::blocked});
  expect_match(cases);
}

TEST_P(Layouts, TransposedMatchesTheReferenceForAnyShape) {
  std::vector<Case> cases;
  for (const DType dtype : {DType::bfloat16, DType::float32}) {
    for (const std::uint64_t rows : {0, 1, 7, 8, 64, 65, 136, 257}) {
      for (const std::uint64_t columns : {0, 1, 9, 64, 130, 264}) {
        cases.push_back({{Role::w13, dtype, rows, columns}, Layout::transposed, 0});
        cases.push_back({{Role::w2, dtype, rows, columns}, Layout::transposed, 1});
      }
    }
  }
  expect_match(cases);
}

TEST_P(Layouts, CanonicalCopiesAnyDtype) {
  expect_match({{{Role::w13, DType::uint8, 67, 3}, Layout::canonical, 1},
                {{Role::w2, DType::float64, 130, 65}, Layout::canonical}});
}

TEST_P(Layouts, AMixedListTooLargeForTheCacheMatchesTheReference) {
  expect_match({{{Role::w13, DType::bfloat16, 1536, 1024}, Layout::blocked},
                {{Role::w2, DType::bfloat16, 320, 192}, Layout::blocked, 1},
                {{Role::w2, DType::bfloat16, 1024, 776}, Layout::transposed},
                {{Role::w2, DType::float32, 1001, 700}, Layout::transposed, 1},
                {{Role::w2, DType::int64, 301, 500}, Layout::canonical, 1}});
}

TEST_P(Layouts, AnEmptyListIsFine) { expect_match({}); }

TEST_P(Layouts, ABadMatrixIsNamedAndNothingIsWritten) {
  Image image;
  const std::size_t source = image.add(random_bytes(8192, 1));
  const std::size_t destination = image.reserve(8192);
  const Bytes after = run(image, [&](Kernels& kernels, std::byte* base) {
    const Relayout good{
        base + source, base + destination, {Role::w2, DType::bfloat16, 64, 64}, Layout::blocked};
    std::vector matrices{good, good};
    matrices[1].shape.role = Role::w13;
    EXPECT_THAT([&] { kernels.to_runtime(matrices); },
                testing::ThrowsMessage<std::invalid_argument>(HasSubstr("matrix 1: the blocked layout")));
    matrices[1] = {base + source, base + source, good.shape, good.layout};
    EXPECT_THAT(
        [&] { kernels.to_canonical(matrices); },
        testing::ThrowsMessage<std::invalid_argument>(HasSubstr("matrix 1: the destination overlaps")));
  });
  EXPECT_EQ(after, image.bytes());
}

INSTANTIATE_TEST_SUITE_P(, Layouts, testing::ValuesIn(all_backends()), testing::PrintToStringParamName());

TEST(Blocked, UpAndGateRowsAlternateInRunsOfEight) {
  std::vector<std::uint64_t> rows;
  for (const std::uint64_t runtime_row : {0, 1, 7, 8, 15, 16, 24, 31, 32}) {
    rows.push_back(canonical_row(Role::w13, 256, runtime_row));
  }
  EXPECT_THAT(rows, testing::ElementsAre(128, 130, 142, 0, 14, 129, 1, 15, 144));
}

TEST(Obstacles, NameTheCauseAndTheNumbers) {
  EXPECT_THAT(layout_obstacle({Role::w2, DType::bfloat16, 128, 96}, Layout::blocked),
              Optional(HasSubstr("multiples of 64, but w2 [H, I] is [128, 96]")));
  EXPECT_THAT(layout_obstacle({Role::w2, DType::float32, 64, 64}, Layout::blocked),
              Optional(HasSubstr("2-byte elements, not float32")));
  EXPECT_THAT(layout_obstacle({Role::w2, DType::int8, 3, 5}, Layout::transposed),
              Optional(HasSubstr("not int8")));
  EXPECT_EQ(layout_obstacle({Role::w13, DType::int8, 3, 5}, Layout::canonical), std::nullopt);
}

TEST(Names, ParseBackToTheirValues) {
  for (int i = 0; i <= static_cast<int>(DType::float64); ++i) {
    EXPECT_EQ(parse_dtype(name_of(static_cast<DType>(i))), static_cast<DType>(i));
  }
  EXPECT_EQ(parse_dtype("float8_e4m3fn"), DType::float8_e4m3);
  EXPECT_EQ(parse_dtype("bf16"), std::nullopt);
  EXPECT_EQ(parse_layout("transposed"), Layout::transposed);
  EXPECT_EQ(parse_layout("auto"), std::nullopt);
  EXPECT_EQ(parse_role("w13"), Role::w13);
  EXPECT_EQ(parse_role("w1"), std::nullopt);
}

}  // namespace
}  // namespace baton::kernels
