// Writes records. It allocates nothing and calls only the mem* functions, so hooks can use it.
//
//   | type: 1 byte | length: varint | time since the previous record: varint | fields... |
//                                   '-------------------- length ------------------------'
//
// Trailing fields that are zero or empty are left out. shapes.h and echoes.h have shorter forms.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <type_traits>

#include "trace_format/framing.h"
#include "trace_format/records.h"
#include "trace_format/shapes.h"
#include "trace_format/varint.h"

namespace gputrace::format {

// What the records of one segment are coded against.
struct CodingContext {
  uint64_t time = 0;
  uint64_t address = 0;
  size_t name_size = 0;
  std::array<char, kMaxNameSize> name = {};
  Shapes shapes;

  void Restart(uint64_t start_time) {
    time = start_time;
    address = 0;
    name_size = 0;
    shapes.Restart();
  }
};

// A writer's.
struct CodingState : CodingContext {
  void Restart(uint64_t start_time) {
    CodingContext::Restart(start_time);
    if (events != nullptr) events->Restart();
  }

  ShapeIndex index;
  IndexedEvents* events = nullptr;  // Without them it writes no echoes.
};

class FieldEncoder {
 public:
  FieldEncoder(char* out, CodingState& state) : out_(out), end_(out), state_(state) {}
  char* end() const { return end_; }
  char* end_with_zeros() const { return out_; }

  void operator()(const char*, uint64_t value) { Put(value, value != 0); }

  template <typename Enum>
    requires std::is_enum_v<Enum>
  void operator()(const char* field, Enum value) {
    (*this)(field, static_cast<uint64_t>(value));
  }

  void operator()(const char*, std::string_view text) {
    Put(text.size(), false);
    Append(text);
  }

  void operator()(const char* field, Blob blob) { (*this)(field, blob.bytes); }

  void operator()(const char*, Key key) {
    if (key.value < kSmallKeys) return Put(key.value << 2, key.value != 0);
    const uint64_t distance = key.value - state_.address;
    state_.address = key.value;
    if (distance % 256 == 0) {
      Put(Zigzag(static_cast<uint64_t>(static_cast<int64_t>(distance) >> 8)) << 2 | kDistanceIn256s,
          true);
    } else if (Zigzag(distance) >> 62 == 0) {
      Put(Zigzag(distance) << 2 | kDistance, true);
    } else {
      Put(kInFullNext, true);
      Put(key.value, true);
    }
  }

  // 0 for no name; else one more than the shared length, then the rest as text.
  void operator()(const char* field, Name name) {
    if (name.text.empty()) return Put(0, false);
    const size_t size = std::min(name.text.size(), kMaxNameSize);
    const size_t most = std::min(size, state_.name_size);
    size_t shared = 0;
    while (shared + 8 <= most && memcmp(&name.text[shared], &state_.name[shared], 8) == 0)
      shared += 8;
    while (shared < most && name.text[shared] == state_.name[shared]) ++shared;
    const std::string_view rest(name.text.data() + shared, size - shared);
    memcpy(state_.name.data() + shared, rest.data(), rest.size());
    state_.name_size = size;
    Put(shared + 1, true);
    (*this)(field, rest);
  }

 private:
  void Put(uint64_t value, bool needed) {
    out_ = PutVarint(out_, value);
    if (needed) end_ = out_;
  }

  void Append(std::string_view bytes) {
    if (bytes.empty()) return;
    memcpy(out_, bytes.data(), bytes.size());
    end_ = out_ += bytes.size();
  }

  char* out_;
  char* end_;
  CodingState& state_;
};

// How much room Encode needs.
template <typename Record>
size_t MaxEncodedSize(const Record& record) {
  size_t size = 1 + 2 * kMaxVarintSize;
  Record::Fields(record, [&]<typename Field>(const char*, const Field& field) {
    size += kMaxVarintSize + 1;
    if constexpr (std::is_same_v<Field, std::string_view>) size += field.size();
    if constexpr (std::is_same_v<Field, Blob>) size += field.bytes.size();
    if constexpr (std::is_same_v<Field, Name>) size += std::min(field.text.size(), kMaxNameSize);
  });
  return size;
}

template <typename Record>
[[gnu::noinline]] char* EncodeInFull(const Record& record, uint64_t elapsed, CodingState& state,
                                     char* out) {
  char* const body = out + 2;
  FieldEncoder fields(PutVarint(body, elapsed), state);
  Record::Fields(record, fields);
  const size_t length = fields.end() - body;
  out[0] = static_cast<char>(Record::kType);
  if (length < 0x80) {
    out[1] = static_cast<char>(length);
    return fields.end();
  }
  std::array<char, kMaxVarintSize> prefix = {};
  const size_t prefix_size = PutVarint(prefix.data(), length) - prefix.data();
  memmove(out + 1 + prefix_size, body, length);
  memcpy(out + 1, prefix.data(), prefix_size);
  return out + 1 + prefix_size + length;
}

[[gnu::always_inline]] inline char* EncodeRepeat(size_t number, Key key, Name name,
                                                 uint64_t elapsed, CodingState& state, char* out) {
  const bool named = !name.text.empty();
  const size_t code = named ? kNamedRepeat : std::min<size_t>(kFirstRepeat + number, kFarRepeat);
  *out = static_cast<char>(code);
  out = PutVarint(out + 1, elapsed);
  if (code >= kFarRepeat) *out++ = static_cast<char>(number);
  state.shapes.Rebase(number, state.address);
  state.shapes.SetKey(number, key.value);
  FieldEncoder fields(out, state);
  fields("key", key);
  if (named) fields("name", name);
  return fields.end_with_zeros();
}

[[gnu::always_inline]] inline char* EncodeEcho(uint32_t back, uint64_t elapsed,
                                               IndexedEvents& events, char* out) {
  const uint8_t code = back != events.back_to_next() ? kFarEcho : elapsed != 1 ? kTimedEcho : kEcho;
  events.Note(*events.Back(back));
  events.Echo(back);
  *out++ = static_cast<char>(code);
  if (code != kEcho) out = PutVarint(out, elapsed);
  return code == kFarEcho ? PutVarint(out, back) : out;
}

// For a record that has a shape, unless it is the next echo.
template <typename Record>
[[gnu::noinline]] char* EncodeShaped(const Record& record, Name name, uint64_t elapsed,
                                     CodingState& state, char* out) {
  const Shape shape = *Shape::Of(record);
  const size_t number = state.index.Find(state.shapes, shape);
  if (number == Shapes::kMost) {
    if (state.shapes.Add(shape, record.key.value)) state.index.AddLast(state.shapes);
    return EncodeInFull(record, elapsed, state, out);
  }
  if (state.events != nullptr && name.text.empty() && Event::Fits(record.key.value)) {
    const Event event = Event::Of(number, record.key.value);
    if (const uint32_t back = state.events->Find(event))
      return EncodeEcho(back, elapsed, *state.events, out);
    state.events->Note(event);
    state.events->Add(event);
  }
  return EncodeRepeat(number, record.key, name, elapsed, state, out);
}

// Returns the end of the record. A `time` before the previous record's is stored as equal to it.
template <typename Record>
[[gnu::always_inline]] inline char* Encode(const Record& record, uint64_t time, CodingState& state,
                                           char* out) {
  const uint64_t elapsed = time - std::min(time, state.time);
  state.time += elapsed;
  if constexpr (Repeatable<Record>) {
    if (const std::optional<Shape> shape = Shape::Of(record)) {
      Name name;
      if constexpr (requires { record.name; }) name = record.name;
      if (IndexedEvents* events = state.events; events != nullptr && name.text.empty()) {
        const Event* next = events->Back(events->back_to_next());
        if (next != nullptr && next->key() == record.key.value &&
            state.shapes[next->shape()] == *shape) [[likely]] {
          return EncodeEcho(events->back_to_next(), elapsed, *events, out);
        }
      }
      return EncodeShaped(record, name, elapsed, state, out);
    }
  }
  return EncodeInFull(record, elapsed, state, out);
}

}  // namespace gputrace::format
