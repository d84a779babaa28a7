#include "weights/plan.hpp"

#include <algorithm>
#include <map>
#include <utility>

namespace baton::weights {
namespace {

/// Bounds the message that lists a bucket's runs.
constexpr std::uint64_t kMaxRunsPerBucket = 65536;

using PiecesByOrigin = std::map<std::size_t, std::vector<Piece>>;

class BucketPacker {
 public:
  BucketPacker(std::vector<Bucket>& buckets, std::size_t origin, std::uint64_t bucket_bytes)
      : buckets_(buckets), origin_(origin), capacity_(bucket_bytes), used_(bucket_bytes) {}

  void pack(const Piece& piece) {
    const Runs& runs = piece.runs;
    for (std::uint64_t done = 0; done < runs.count;) {
      const std::uint64_t whole =
          std::min({room(piece) / runs.length, runs.count - done, kMaxRunsPerBucket - runs_});
      if (whole > 0) {
        place(piece, runs.slice(done, whole));
      } else {
        split(piece, runs.slice(done, 1));
      }
      done += std::max<std::uint64_t>(whole, 1);
    }
  }

 private:
  /// In the piece's elements, and never 0.
  std::uint64_t room(const Piece& piece) {
    if (used_ == capacity_ || runs_ == kMaxRunsPerBucket) {
      buckets_.push_back({.origin = origin_});
      used_ = runs_ = 0;
    }
    return (capacity_ - used_) / kernels::size_of(piece.source_dtype);
  }

  void split(const Piece& piece, const Runs& run) {
    for (std::uint64_t done = 0; done < run.length;) {
      const std::uint64_t length = std::min(room(piece), run.length - done);
      place(piece, {run.from + done, run.to + done, length});
      done += length;
    }
  }

  void place(Piece piece, const Runs& runs) {
    piece.runs = runs;
    piece.offset = used_;
    used_ =
        round_up(used_ + runs.count * runs.length * kernels::size_of(piece.source_dtype), kPieceAlignment);
    runs_ += runs.count;
    buckets_.back().pieces.push_back(piece);
  }

  std::vector<Bucket>& buckets_;
  std::size_t origin_;
  std::uint64_t capacity_;
  std::uint64_t used_;
  std::uint64_t runs_ = 0;
};

void pack(const PiecesByOrigin& pieces, std::uint64_t bucket_bytes, Plan& plan) {
  for (const auto& [origin, of_origin] : pieces) {
    BucketPacker packer(plan.buckets, origin, bucket_bytes);
    for (const Piece& piece : of_origin) {
      packer.pack(piece);
    }
  }
}

/// Adds the boxes that are left of `box` once `hole`, which lies within it, is taken out.
void add_remainder(const Box& box, const Box& hole, std::vector<Box>& boxes) {
  const auto before = [](Range whole, Range part) { return Range{whole.start, part.start - whole.start}; };
  const auto after = [](Range whole, Range part) { return Range{part.end(), whole.end() - part.end()}; };
  for (const Box& rest :
       {Box{before(box.rows, hole.rows), box.columns}, Box{after(box.rows, hole.rows), box.columns},
        Box{hole.rows, before(box.columns, hole.columns)},
        Box{hole.rows, after(box.columns, hole.columns)}}) {
    if (rest.elements() > 0) {
      boxes.push_back(rest);
    }
  }
}

/// Returns whether the stocks have all of the need.
bool draw(const Need& need, std::span<const Stock> stocks, std::optional<std::size_t> repeat,
          PiecesByOrigin& pieces) {
  std::vector<Box> lacking{need.box};
  for (const Stock& stock : stocks) {
    if (overlap(need.box, stock.box).elements() == 0) {
      continue;
    }
    for (const Box& box : std::exchange(lacking, {})) {
      const Box common = overlap(box, stock.box);
      if (common.elements() == 0) {
        lacking.push_back(box);
        continue;
      }
      Runs runs = Runs::of(common, stock.box, need.box);
      runs.from += stock.position;
      pieces[stock.offer].push_back({stock.source, need.target, stock.dtype, runs, repeat});
      add_remainder(box, common, lacking);
    }
  }
  return lacking.empty();
}

PiecesByOrigin draw_round(const Round& round, const Supply& supply, Plan& plan) {
  PiecesByOrigin pieces;
  for (const Need& need : round.needs) {
    const std::vector<Listing>& listings = supply.listings[need.tensor];
    bool whole = !listings.empty() && draw(need, listings.front().stocks, std::nullopt, pieces);
    for (std::size_t again = 1; again < listings.size(); ++again) {
      whole = draw(need, listings[again].stocks, plan.repeats.size(), pieces) && whole;
      plan.repeats.push_back({need.target, std::string(listings[again].name)});
    }
    plan.has_gaps = plan.has_gaps || !whole;
  }
  return pieces;
}

}  // namespace

Plan make_plan(const Destinations& destinations, std::span<const Offer> offers, std::uint64_t bucket_bytes,
               std::optional<std::uint64_t> unstaged_bucket_bytes) {
  const Supply supply(destinations.manifest, offers);
  Plan plan{.unexpected = {supply.unexpected.begin(), supply.unexpected.end()},
            .mismatched = {supply.mismatched.begin(), supply.mismatched.end()}};
  for (std::size_t round = 0; round < destinations.rounds.size(); ++round) {
    const PiecesByOrigin pieces = draw_round(destinations.rounds[round], supply, plan);
    const std::size_t first = plan.buckets.size();
    pack(pieces, unstaged_bucket_bytes.value_or(bucket_bytes), plan);
    for (Bucket& bucket : std::span(plan.buckets).subspan(first)) {
      bucket.window = destinations.rounds[round].window;
    }
    if (!pieces.empty() && !destinations.rounds[round].bands.empty()) {
      plan.buckets.back().completes = round;
    }
  }
  plan.trainer_buckets = plan.buckets.size();
  PiecesByOrigin scales;
  for (const SiblingNeed& need : destinations.sibling_needs) {
    const Target& target = destinations.targets[need.target];
    scales[need.rank].push_back({need.array, need.target, target.dtype, {need.position, 0, target.elements}});
  }
  pack(scales, bucket_bytes, plan);
  return plan;
}

}  // namespace baton::weights
