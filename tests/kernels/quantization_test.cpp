#include <gmock/gmock.h>

#include <cstring>
#include <limits>
#include <random>

#include "kernels/floats.hpp"
#include "tests/kernels/backends.hpp"

namespace baton::kernels {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr DType kFloatTypes[] = {DType::bfloat16, DType::float16, DType::float32};
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr float kInfinity = std::numeric_limits<float>::infinity();

template <class Scheme>
struct Case {
  DType dtype;
  std::uint64_t rows;
  std::uint64_t columns;
  Scheme scheme;
  /// In elements.
  std::size_t skew = 0;
  /// Drawn at random if empty.
  std::vector<float> values{};
};

/// Rows take turns at being ordinary, on one side of zero, zero, full of ties, and of any size at all.
std::vector<float> draw(DType dtype, std::uint64_t rows, std::uint64_t columns, std::mt19937_64& random) {
  std::normal_distribution<float> normal;
  auto exponents = dtype == DType::float16 ? std::uniform_int_distribution(-27, 11)
                                           : std::uniform_int_distribution(-150, 123);
  std::vector<float> values;
  for (std::uint64_t row = 0; row < rows; ++row) {
    const std::uint64_t kind = random() % 8;
    const int exponent = kind >= 6 && rows < 100 ? exponents(random) : -5;
    for (std::uint64_t column = 0; column < columns; ++column) {
      const float x = normal(random);
      const float kinds[] = {std::abs(x), -std::abs(x), 0 * x,
                             std::clamp(std::round(8 * x) / 2, -7.5F, 7.5F)};
      values.push_back(std::ldexp(kind < std::size(kinds) ? kinds[kind] : x, exponent));
    }
  }
  return values;
}

Bytes stored_as(DType dtype, const std::vector<float>& values) {
  Bytes bytes(values.size() * size_of(dtype));
  with_float_type(dtype, [&]<DType kDType>() {
    for (std::size_t i = 0; i < values.size(); ++i) {
      write<kDType>(bytes.data(), i, values[i]);
    }
  });
  return bytes;
}

/// Cases placed in an image.
template <class Scheme>
class Batch {
 public:
  explicit Batch(const std::vector<Case<Scheme>>& cases) : cases_(cases) {
    std::mt19937_64 random(cases.size());
    for (const Case<Scheme>& c : cases) {
      const std::size_t size = size_of(c.dtype);
      const std::size_t weight = image.add(
          stored_as(c.dtype, c.values.empty() ? draw(c.dtype, c.rows, c.columns, random) : c.values),
          c.skew * size);
      const auto reserve = [&](Extent extent, std::size_t element) {
        return image.reserve(extent.rows * extent.columns * element, c.skew * element);
      };
      const Weight shape{nullptr, c.dtype, c.rows, c.columns};
      if constexpr (std::is_same_v<Scheme, IntScheme>) {
        const IntShapes shapes = output_shapes(shape, c.scheme);
        offsets.push_back({weight, reserve(shapes.packed, 4), reserve(shapes.scales, size),
                           reserve(shapes.zero_points, 4)});
      } else {
        offsets.push_back(
            {weight, reserve({c.rows, c.columns}, 1), reserve(scale_shape(shape, c.scheme), 4)});
      }
    }
  }

  void operator()(Kernels& kernels, std::byte* base) const {
    std::vector<IntQuantization> ints;
    std::vector<Fp8Quantization> fp8s;
    for (std::size_t i = 0; i < cases_.size(); ++i) {
      const Case<Scheme>& c = cases_[i];
      const Offsets& at = offsets[i];
      const Weight weight{base + at.weight, c.dtype, c.rows, c.columns};
      if constexpr (std::is_same_v<Scheme, IntScheme>) {
        ints.push_back({weight, c.scheme, base + at.codes, base + at.scales, base + at.zero_points});
      } else {
        fp8s.push_back({weight, c.scheme, base + at.codes, base + at.scales});
      }
    }
    kernels.quantize_int(ints);
    kernels.quantize_fp8(fp8s);
  }

  struct Offsets {
    std::size_t weight, codes, scales, zero_points;
  };
  Image image;
  std::vector<Offsets> offsets;

 private:
  std::vector<Case<Scheme>> cases_;
};

template <class T>
std::vector<T> values_at(const Bytes& bytes, std::size_t offset, std::size_t count) {
  std::vector<T> values(count);
  std::memcpy(values.data(), &bytes[offset], count * sizeof(T));
  return values;
}

class Quantizers : public BackendTest {
 protected:
  template <class Scheme>
  void expect_match(const std::vector<Case<Scheme>>& cases) {
    const Batch batch(cases);
    expect_same_as_reference(batch.image, std::cref(batch));
  }

  template <class Scheme>
  void expect_report(const std::vector<Case<Scheme>>& cases, const std::string& message) {
    const Batch batch(cases);
    EXPECT_THAT([&] { run(batch.image, std::cref(batch)); }, ThrowsMessage<UnquantizableWeight>(message));
  }
};

TEST_P(Quantizers, IntMatchesTheReference) {
  struct Shape {
    std::uint64_t rows, columns;
    std::optional<std::uint64_t> group;
  };
  const Shape shapes[] = {{0, 32, 32},  {3, 0, {}},    {1, 1, {}},    {9, 36, 12},   {11, 45, {}},
                          {5, 7, 1},    {67, 192, 32}, {19, 96, 16},  {13, 144, 48}, {42, 384, 128},
                          {9, 768, {}}, {7, 2064, {}}, {2, 9001, {}}, {2, 20000, {}}};
  std::vector<Case<IntScheme>> cases;
  for (const DType dtype : kFloatTypes) {
    for (const unsigned bits : {4, 8}) {
      for (const bool symmetric : {true, false}) {
        for (const auto& [rows, columns, group] : shapes) {
          cases.push_back({dtype, rows, columns, {bits, group, symmetric}});
        }
        cases.push_back({dtype, 10, 256, {bits, 128, symmetric}, 1});
      }
    }
  }
  expect_match(cases);
}

TEST_P(Quantizers, Fp8MatchesTheReference) {
  const Fp8Scheme schemes[] = {
      {Extent{128, 128}, false}, {Extent{128, 128}, true},   {Extent{1, 128}, false}, {Extent{1, 32}, true},
      {Extent{3, 5}, false},     {Extent{256, 1000}, false}, {std::nullopt, false}};
  std::vector<Case<Fp8Scheme>> cases;
  for (const DType dtype : kFloatTypes) {
    for (const Fp8Scheme& scheme : schemes) {
      for (const auto& [rows, columns] :
           {Extent{0, 16}, {1, 1}, {1, 48}, {60, 160}, {144, 272}, {131, 133}}) {
        cases.push_back({dtype, rows, columns, scheme});
      }
      cases.push_back({dtype, 20, 128, scheme, 1});
      cases.push_back({dtype, 1, 16, scheme, 0, std::vector<float>(16, -0.0F)});
    }
  }
  expect_match(cases);
}

TEST_P(Quantizers, WeightsThatSpanManyTasksMatchTheReference) {
  expect_match<IntScheme>(
      {{DType::bfloat16, 701, 1024, {4, 32, false}}, {DType::float32, 301, 1024, {8, 128, true}}});
  expect_match<Fp8Scheme>({{DType::bfloat16, 700, 1040, {Extent{128, 128}, false}},
                           {DType::bfloat16, 700, 1040, {std::nullopt, false}}});
}

// In float32 no later rounding hides a quotient that is wrong in its last bit.
TEST_P(Quantizers, QuotientsNextToATieRoundAsTrueDivisionDoes) {
  std::mt19937_64 random(3);
  std::vector<float> ints;
  std::vector<float> fp8s;
  for (int row = 0; row < 4000; ++row) {
    const float peak = float_of(0x00400000 + random() % 0x7E000000);
    ints.push_back(peak);
    fp8s.push_back(peak);
    for (int i = 1; i < 32; ++i) {
      const auto nudged = [&](float value) { return float_of(bits_of(value) + random() % 3 - 1); };
      ints.push_back(nudged(peak / 127.5F * (static_cast<float>(random() % 127) + 0.5F)));
      fp8s.push_back(nudged(peak / 448 * static_cast<float>(17 + 2 * (random() % 8))));
    }
  }
  expect_match<IntScheme>({{DType::float32, 4000, 32, {8, 32, true}, 0, ints}});
  expect_match<Fp8Scheme>({{DType::float32, 4000, 32, {Extent{1, 32}, false}, 0, fp8s}});
}

TEST_P(Quantizers, IntCodesAreOffsetAndPackedFromTheLowBits) {
  const Batch<IntScheme> batch({{DType::bfloat16,
                                 2,
                                 9,
                                 {4, std::nullopt, true},
                                 0,
                                 {-7.5, -2, 0, 0.5, -0.5, 1.5, 3, 7.5, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0}}});
  const Bytes after = run(batch.image, std::cref(batch));
  EXPECT_THAT(values_at<std::uint32_t>(after, batch.offsets[0].codes, 4),
              ElementsAre(0xFBA88860, 9, 0x88888888, 8));
  EXPECT_THAT(values_at<std::uint16_t>(after, batch.offsets[0].scales, 2), ElementsAre(0x3F80, 0x3C00));
}

TEST_P(Quantizers, Fp8CodesRoundToEvenAndKeepTheSignOfZero) {
  const Batch<Fp8Scheme> batch({{DType::float32,
                                 1,
                                 8,
                                 {Extent{128, 128}, false},
                                 0,
                                 {448, -0.0F, 17, 19, 0x1p-10F, -0x3p-10F, 0x1p-6F, 1}}});
  const Bytes after = run(batch.image, std::cref(batch));
  EXPECT_THAT(values_at<std::uint8_t>(after, batch.offsets[0].codes, 8),
              ElementsAre(0x7E, 0x80, 0x58, 0x5A, 0x00, 0x82, 0x08, 0x38));
  EXPECT_THAT(values_at<float>(after, batch.offsets[0].scales, 1), ElementsAre(1));
}

TEST_P(Quantizers, TheFirstNanOrInfinityIsReportedWithItsPlace) {
  for (const DType dtype : kFloatTypes) {
    for (const float bad : {kNan, -kNan, kInfinity, -kInfinity}) {
      const std::string message =
          std::string("weight 1 has ") + (std::isnan(bad) ? "a NaN" : "an infinity") + " at row 2, column 37";
      const auto expect_report_with = [&]<class Scheme>(const Scheme& scheme, std::uint64_t columns) {
        std::vector<float> values(5 * columns, 1);
        values[2 * columns + 37] = values[4 * columns] = bad;
        const Case<Scheme> spoiled{dtype, 5, columns, scheme, 0, values};
        expect_report<Scheme>({{dtype, 5, columns, scheme}, spoiled, spoiled}, message);
      };
      expect_report_with(IntScheme{4, 32, true}, 64);
      expect_report_with(IntScheme{8, std::nullopt, false}, 38);
      expect_report_with(Fp8Scheme{Extent{128, 128}, true}, 64);
      expect_report_with(Fp8Scheme{std::nullopt, false}, 64);
    }
  }
}

TEST_P(Quantizers, ARangeThatOverflowsTheDtypeIsReported) {
  expect_report<IntScheme>({{DType::float16, 1, 2, {4, 2, false}, 0, {40000, -60000}}},
                           "weight 0 has a group whose range overflows float16; its largest magnitude is "
                           "60000 at row 0, column 1");
}

TEST_P(Quantizers, ABadItemIsNamedAndNothingIsWritten) {
  Image image;
  const std::size_t input = image.add(stored_as(DType::float32, std::vector<float>(64, 1)));
  const std::size_t output = image.reserve(256);
  const Bytes after = run(image, [&](Kernels& kernels, std::byte* base) {
    const Weight weight{base + input, DType::float32, 2, 32};
    std::byte* scales = base + output + 128;
    const IntQuantization good{weight, {4, 32, true}, base + output, scales, nullptr};
    const auto refuses = [](const std::string& reason) {
      return ThrowsMessage<std::invalid_argument>(HasSubstr(reason));
    };
    const auto with_int = [&](IntScheme scheme, std::byte* packed) {
      return [=, &kernels] { kernels.quantize_int({{good, {weight, scheme, packed, scales, nullptr}}}); };
    };
    const auto with_fp8 = [&](DType dtype, Fp8Scheme scheme) {
      return [=, &kernels] {
        kernels.quantize_fp8({{{{weight.data, dtype, 2, 32}, scheme, good.packed, scales}}});
      };
    };
    EXPECT_THAT(with_int({3, 32, true}, good.packed), refuses("weight 1: bits must be 4 or 8, not 3"));
    EXPECT_THAT(with_int({4, 0, true}, good.packed), refuses("group size 0 does not divide"));
    EXPECT_THAT(with_int({4, 64, true}, good.packed),
                refuses("size 64 does not divide the weight's 32 columns"));
    EXPECT_THAT(with_int({4, 32, false}, good.packed), refuses("the zero point output address is null"));
    EXPECT_THAT(with_int({4, 32, true}, scales), refuses("the scale output overlaps the packed output"));
    EXPECT_THAT(with_fp8(DType::int32, {}), refuses("can be quantized, not int32"));
    EXPECT_THAT(with_fp8(DType::float32, {std::nullopt, true}), refuses("ue8m0 scales need a block size"));
    EXPECT_THAT(with_fp8(DType::float32, {Extent{0, 128}, false}), refuses("a block of 0 x 128 is empty"));
  });
  EXPECT_EQ(after, image.bytes());
}

INSTANTIATE_TEST_SUITE_P(, Quantizers, testing::ValuesIn(all_backends()), testing::PrintToStringParamName());

}  // namespace
}  // namespace baton::kernels
