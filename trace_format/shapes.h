// Nearly every acquisition and release is an earlier one again, but for its time, key and name. So
// a segment numbers their *shapes*, the other fields, and a *repeat* only gives that number:
//
//   | 192 + number | time | key |                      for the first shapes
//   | 254          | time | number: 1 byte | key |
//   | 255          | time | number: 1 byte | key | name |
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "trace_format/records/resources.h"
#include "trace_format/varint.h"

namespace gputrace::format {

inline constexpr uint8_t kFirstRepeat = 192;
inline constexpr uint8_t kFarRepeat = 254;
inline constexpr uint8_t kNamedRepeat = 255;

// Keys below this, fds above all, are stored as they are and leave the last address alone.
inline constexpr uint64_t kSmallKeys = 1 << 20;

struct Shape {
  // What holds a shared-memory segment has none, since no two segments are alike.
  static std::optional<Shape> Of(const Acquire& record) {
    if ((record.device | record.inode) != 0) return std::nullopt;
    return Shape{Acquire::kType, record.call,   record.stack,  record.size,
                 record.traits,  record.source, record.further};
  }
  static std::optional<Shape> Of(const Release& record) {
    return Shape{Release::kType, record.call, record.stack, record.size};
  }

  void Fill(auto& record) const {
    record.call = call;
    record.stack = stack;
    record.size = size;
    if constexpr (requires { record.traits; }) {
      record.traits = traits;
      record.source = source;
      record.further = further;
    }
  }

  bool operator==(const Shape&) const = default;

  uint64_t type = 0;
  uint64_t call = 0;
  uint64_t stack = 0;
  uint64_t size = 0;
  uint64_t traits = 0;
  uint64_t source = 0;
  uint64_t further = 0;
};

template <typename Record>
concept Repeatable = requires(Record record) { Shape::Of(record); };

// Starting again costs nothing: what lies past `count_` is never trusted.
class Shapes {
 public:
  static constexpr size_t kMost = 192;

  void Restart() { count_ = 0; }
  size_t count() const { return count_; }
  const Shape& operator[](size_t number) const { return shapes_[number]; }

  // A site tends to get the same block in each step, so the key of a repeated acquisition is coded
  // against that shape's last.
  void Rebase(size_t number, uint64_t& address) const {
    if (shapes_[number].type == Acquire::kType && keys_[number] >= kSmallKeys)
      address = keys_[number];
  }
  void SetKey(size_t number, uint64_t key) { keys_[number] = key; }

  // For each record that is written in full. False if there is no room.
  bool Add(const Shape& shape, uint64_t key) {
    if (count_ == kMost) return false;
    shapes_[count_] = shape;
    keys_[count_++] = key;
    return true;
  }

 private:
  size_t count_ = 0;
  std::array<Shape, kMost> shapes_ = {};
  std::array<uint64_t, kMost> keys_ = {};
};

// How a writer finds a shape's number: chains by hash, newest first.
class ShapeIndex {
 public:
  // kMost if there is none. A link left by an earlier segment leads at worst to other shapes.
  size_t Find(const Shapes& shapes, const Shape& shape) const {
    size_t number = heads_[BucketOf(shape)];
    for (size_t above = shapes.count(); number < above; above = number, number = links_[number]) {
      if (shapes[number] == shape) return number;
    }
    return Shapes::kMost;
  }

  void AddLast(const Shapes& shapes) {
    const size_t number = shapes.count() - 1;
    uint8_t& head = heads_[BucketOf(shapes[number])];
    links_[number] = head;
    head = static_cast<uint8_t>(number);
  }

 private:
  static size_t BucketOf(const Shape& shape) {
    return ((shape.stack << 32) + (shape.call << 24) + shape.size) * 0x9e3779b97f4a7c15 >> 55;
  }

  std::array<uint8_t, 512> heads_ = {};
  std::array<uint8_t, Shapes::kMost> links_ = {};
};

}  // namespace gputrace::format
