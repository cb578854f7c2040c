#include "tools/ledger/nccl_sequence.h"

#include <algorithm>
#include <array>

namespace gputrace {
namespace {

// A sequence keeps its last `tail` calls, and the last 2^`reach_bits` multiples of each power of
// two.
struct Retention {
  uint64_t tail;
  int reach_bits;
};

// A few steps' worth of gradient buckets. An all-to-all has two channels for each pair of ranks, so
// those keep less.
constexpr Retention kOfCollectives = {256, 3};
constexpr Retention kOfPairs = {8, 1};

Retention RetentionOf(const NcclCall& call) {
  return call.point_to_point() ? kOfPairs : kOfCollectives;
}

void DropUnkept(std::vector<NcclSequence::Point>& points) {
  if (points.empty()) return;
  const Retention retention = RetentionOf(points.back().call);
  const uint64_t last = points.back().position;
  std::erase_if(points, [&](const NcclSequence::Point& point) {
    const uint64_t age = last - point.position;
    return age >= retention.tail &&
           age >> retention.reach_bits >= (point.position & -point.position);
  });
}

}  // namespace

uint64_t MixNcclHash(uint64_t hash, uint64_t value) {
  const uint64_t product = ((hash ^ value) + 1) * 0x9e3779b97f4a7c15;
  return product ^ (product >> 29);
}

uint64_t NcclCall::Bytes() const {
  static constexpr std::array<uint8_t, 10> kSizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
  return count * (datatype < kSizes.size() ? kSizes[datatype] : 1);
}

uint64_t NcclCall::Signature() const {
  if (point_to_point()) return MixNcclHash(0, Bytes());
  uint64_t shape = uint64_t{peer} << 24 | static_cast<uint8_t>(operation);
  if (reduces()) shape |= uint64_t{datatype} << 8 | uint64_t{reduction} << 16;
  return MixNcclHash(MixNcclHash(0, shape), Bytes());
}

[[gnu::flatten]] const NcclSequence::Point& NcclSequence::Append(const NcclCall& call,
                                                                 uint64_t time) {
  if (points_.size() >= thin_at_ + RetentionOf(call).tail) {
    DropUnkept(points_);
    thin_at_ = points_.size();
  }
  const uint64_t position = length() + 1;
  const uint64_t sum = MixNcclHash(hash(), call.Signature());
  // Field by field: a wide load of what was just stored in narrow parts has to wait for them.
  Point& point = points_.emplace_back();
  point.position = position;
  point.hash = sum;
  point.time = time;
  point.call.count = call.count;
  point.call.stack = call.stack;
  point.call.peer = call.peer;
  point.call.operation = call.operation;
  point.call.datatype = call.datatype;
  point.call.reduction = call.reduction;
  return point;
}

bool NcclSequence::Insert(const Point& point) {
  if (point.position > length()) {
    points_.push_back(point);
    return true;
  }
  const auto place = std::ranges::lower_bound(points_, point.position, {}, &Point::position);
  if (point.position == 0 || (place != points_.end() && place->position == point.position))
    return false;
  points_.insert(place, point);
  return true;
}

// A cluster's sequences are most of its ledger. The quarter to spare is for the points that a join
// inserts, since growing them all at once would leave holes that none of them fits.
void NcclSequence::Thin() {
  DropUnkept(points_);
  std::vector<Point> fitted;
  fitted.reserve(points_.size() + points_.size() / 4);
  fitted.assign(points_.begin(), points_.end());
  points_ = std::move(fitted);
}

std::span<const NcclSequence::Point> NcclSequence::After(uint64_t position) const {
  return {std::ranges::upper_bound(points_, position, {}, &Point::position), points_.end()};
}

const NcclSequence::Point* NcclSequence::At(uint64_t position) const {
  const auto rest = After(position - 1);
  return !rest.empty() && rest[0].position == position ? rest.data() : nullptr;
}

NcclAgreement Compare(const NcclSequence& a, const NcclSequence& b) {
  if (a.length() == b.length() && a.hash() == b.hash()) return {a.length()};
  NcclAgreement agreement;
  auto theirs = b.points().begin();
  for (const NcclSequence::Point& ours : a.points()) {
    while (theirs != b.points().end() && theirs->position < ours.position) ++theirs;
    if (theirs == b.points().end()) break;
    if (theirs->position != ours.position) continue;
    if (theirs->hash != ours.hash) return {agreement.agreed, ours.position};
    agreement.agreed = ours.position;
  }
  return agreement;
}

}  // namespace gputrace
