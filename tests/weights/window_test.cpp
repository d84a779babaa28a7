#include "weights/window.hpp"

#include <gmock/gmock.h>

#include <map>

#include "tests/weights/models.hpp"

namespace baton::weights {
namespace {

using kernels::DType;
using testing::ElementsAre;
using testing::IsSupersetOf;
using testing::Pair;

constexpr std::uint64_t kBucket = 4096;
constexpr std::uint64_t kEverything = std::uint64_t{1} << 30U;
/// Less than any layer, enough for the embedding with the dense layer, and enough for the model.
constexpr std::array<std::uint64_t, 3> kWindowSizes{1, 200'000, kEverything};

using Stored = std::pair<DType, Shape>;

std::vector<Decoder> decoders() {
  return {{},
          {.fused = true},
          {.tied = true},
          {.scheme = int_scheme(4, "32", true)},
          {.scheme = int_scheme(4, "null", false)},
          {.scheme = fp8_scheme("[32, 64]")},
          {.scheme = fp8_scheme("null")}};
}

std::vector<Window> windows_for(const Manifest& manifest, std::uint64_t window_bytes) {
  return windows_of(Destinations(Shard::in_windows(manifest, window_bytes), kBucket));
}

std::map<std::string, Stored> checkpoint_of(const Manifest& manifest, std::uint64_t window_bytes = 1) {
  std::map<std::string, Stored> stored;
  for (const Window& window : windows_for(manifest, window_bytes)) {
    for (const WindowTensor& tensor : window) {
      EXPECT_TRUE(stored.try_emplace(tensor.name, tensor.dtype, tensor.shape).second) << tensor.name;
    }
  }
  return stored;
}

std::map<std::string, Stored> checkpoint_of_one(const Shape& shape, const std::string& scheme) {
  ManifestText text;
  text.add("w.weight", shape, scheme);
  return checkpoint_of(text.parse());
}

auto stored_as(const char* name, DType dtype, const Shape& shape) { return Pair(name, Stored(dtype, shape)); }

TEST(Windows, EveryPlainTensorComesOnceAsTheManifestHasIt) {
  for (const Decoder& model : {Decoder{}, Decoder{.fused = true}, Decoder{.tied = true}}) {
    const Manifest manifest = decoder_manifest(model);
    std::map<std::string, Stored> wanted;
    for (const Tensor& tensor : manifest.tensors()) {
      wanted[tensor.name] = {manifest.parameters()[tensor.parameter].dtype,
                             manifest.find(tensor.name)->shape};
    }
    EXPECT_EQ(wanted.contains("lm_head.weight"), !model.tied);
    for (const std::uint64_t size : kWindowSizes) {
      EXPECT_EQ(checkpoint_of(manifest, size), wanted);
    }
  }
}

TEST(Windows, ExpertsComeOneByOneWithTheirOwnScales) {
  EXPECT_THAT(checkpoint_of(decoder_manifest()),
              IsSupersetOf({stored_as("model.layers.1.mlp.experts.9.up.weight", DType::bfloat16, {128, 128}),
                            stored_as("model.layers.1.mlp.gate.weight", DType::float32, {10, 128}),
                            stored_as("model.layers.0.self_attn.o_proj.bias", DType::bfloat16, {128})}));
  const Manifest manifest = decoder_manifest({.scheme = int_scheme(4, "32", true)});
  const auto stored = checkpoint_of(manifest);
  EXPECT_THAT(
      stored,
      IsSupersetOf({stored_as("model.layers.1.mlp.experts.9.up.weight_packed", DType::int32, {128, 16}),
                    stored_as("model.layers.1.mlp.experts.9.up.weight_scale", DType::bfloat16, {128, 4}),
                    stored_as("model.layers.1.mlp.experts.9.up.weight_shape", DType::int64, {2})}));
  // All but the embedding, the router and two biases are three tensors each.
  EXPECT_EQ(stored.size(), 4 + 3 * (manifest.tensors().size() - 4));
}

TEST(Windows, Int4HasTheShapesOfACompressedTensorsCheckpoint) {
  EXPECT_THAT(checkpoint_of_one({41, 128}, int_scheme(4, "32", false)),
              ElementsAre(stored_as("w.weight_packed", DType::int32, {41, 16}),
                          stored_as("w.weight_scale", DType::bfloat16, {41, 4}),
                          stored_as("w.weight_shape", DType::int64, {2}),
                          stored_as("w.weight_zero_point", DType::int32, {6, 4})));
  EXPECT_THAT(checkpoint_of_one({1, 128}, int_scheme(4, "null", true)),
              ElementsAre(stored_as("w.weight_packed", DType::int32, {1, 16}),
                          stored_as("w.weight_scale", DType::bfloat16, {1, 1}),
                          stored_as("w.weight_shape", DType::int64, {2})));
}

TEST(Windows, Fp8HasAScaleForEachBlockOrOneForTheTensor) {
  const auto weight = stored_as("w.weight", DType::float8_e4m3, {41, 128});
  EXPECT_THAT(checkpoint_of_one({41, 128}, fp8_scheme("[32, 64]")),
              ElementsAre(weight, stored_as("w.weight_scale_inv", DType::float32, {2, 2})));
  EXPECT_THAT(checkpoint_of_one({41, 128}, fp8_scheme("[128, 128]")),
              ElementsAre(weight, stored_as("w.weight_scale_inv", DType::float32, {1, 1})));
  EXPECT_THAT(checkpoint_of_one({41, 128}, fp8_scheme("null")),
              ElementsAre(weight, stored_as("w.weight_scale", DType::float32, {1})));
}

TEST(Windows, EachHasAsManyWholeLayersAsFitAndAtLeastOne) {
  ManifestText text;
  for (const char* name : {"embed", "layers.1.a", "layers.1.b", "layers.10.a", "layers.10.experts.0.a",
                           "layers.10.experts.1.a", "layers.10.b", "norm", "fc1.a", "fc1.b"}) {
    text.add(name, {128});
  }
  const Manifest manifest = text.parse();
  const auto tensors_in_each = [&](std::uint64_t tensors_that_fit) {
    std::vector<std::size_t> counts;
    std::ranges::transform(windows_for(manifest, tensors_that_fit * 256), std::back_inserter(counts),
                           &Window::size);
    return counts;
  };
  EXPECT_THAT(tensors_in_each(0), ElementsAre(1, 2, 4, 1, 1, 1));
  EXPECT_THAT(tensors_in_each(2), ElementsAre(1, 2, 4, 2, 1));
  EXPECT_THAT(tensors_in_each(3), ElementsAre(3, 4, 3));
  EXPECT_THAT(tensors_in_each(6), ElementsAre(3, 6, 1));
  EXPECT_THAT(tensors_in_each(10), ElementsAre(10));
}

TEST(Windows, TensorsLieApartInAnArenaThatTheLargestWindowFills) {
  for (const Decoder& model : decoders()) {
    const Manifest manifest = decoder_manifest(model);
    for (const std::uint64_t size : kWindowSizes) {
      std::uint64_t furthest = 0;
      for (Window window : windows_for(manifest, size)) {
        std::ranges::sort(window, {}, &WindowTensor::offset);
        ASSERT_FALSE(window.empty());
        EXPECT_EQ(window.front().offset, 0);
        std::uint64_t end = 0;
        for (const WindowTensor& tensor : window) {
          std::uint64_t bytes = kernels::size_of(tensor.dtype);
          EXPECT_EQ(tensor.offset % bytes, 0) << tensor.name;
          for (const std::uint64_t extent : tensor.shape) {
            bytes *= extent;
          }
          EXPECT_EQ(tensor.bytes, bytes) << tensor.name;
          EXPECT_GE(tensor.offset, std::exchange(end, tensor.offset + bytes)) << tensor.name;
        }
        furthest = std::max(furthest, end);
      }
      EXPECT_EQ(furthest, Shard::in_windows(manifest, size).arena_bytes());
    }
  }
}

/// Each of two trainer ranks has half of every parameter's first axis.
std::vector<Offer> sharded_offers(const Manifest& manifest) {
  std::vector offers(2, master_weights(manifest));
  for (std::size_t index = 0; index < offers[0].size(); ++index) {
    const Shape whole = offers[0][index].shape;
    Part first{Shape(whole.size()), whole};
    Part second = first;
    first.shape[0] = second.offsets[0] = whole[0] / 2;
    second.shape[0] -= first.shape[0];
    offers[0][index].part = first;
    offers[1][index].part = second;
  }
  return offers;
}

TEST(Windows, APlanFillsEachWindowFromAllTrainerRanksBeforeItBeginsTheNext) {
  for (const Decoder& model : decoders()) {
    const Manifest manifest = decoder_manifest(model);
    const Destinations destinations(Shard::in_windows(manifest, 1), kBucket);
    const Plan plan = make_plan(destinations, sharded_offers(manifest), kBucket);
    ASSERT_FALSE(plan.has_gaps);
    std::vector<std::uint64_t> written(destinations.targets.size());
    std::set<std::size_t> origins;
    std::size_t window = 0;
    for (std::size_t index = 0; index < plan.buckets.size(); ++index) {
      const Bucket& bucket = plan.buckets[index];
      ASSERT_EQ(bucket.window, window);
      origins.insert(bucket.origin);
      for (const Piece& piece : bucket.pieces) {
        ASSERT_EQ(destinations.targets[piece.target].window, window);
        written[piece.target] += piece.runs.count * piece.runs.length;
      }
      if (bucket.completes) {
        for (const Band& band : destinations.rounds[*bucket.completes].bands) {
          for (const auto& move : band.moves) {
            ASSERT_EQ(destinations.targets[move.target].window, window);
            written[move.target] += move.runs.count * move.runs.length;
          }
        }
      }
      if (plan.ends_window(index)) {
        EXPECT_EQ(std::exchange(origins, {}).size(), 2);
        ++window;
      }
    }
    const std::vector<Window> windows = windows_of(destinations);
    EXPECT_EQ(window, model.tied ? 3 : 4);
    EXPECT_EQ(window, windows.size());
    for (const Window& tensors : windows) {
      for (const WindowTensor& tensor : tensors) {
        // The worker knows a weight's shape by itself.
        EXPECT_EQ(written[tensor.target] * kernels::size_of(tensor.dtype),
                  tensor.name.ends_with("weight_shape") ? 0 : tensor.bytes)
            << tensor.name;
      }
    }
  }
}

}  // namespace
}  // namespace baton::weights
