// Lists, tuples, dicts, sets and queues, which their owner may be changing as they are read.
#include <algorithm>
#include <array>

#include "tools/inspect/objects.h"

namespace gputrace::inspect {
namespace {

// A shorter table is not worth system calls of its own.
constexpr uint64_t kShortestFreshTable = 64;
constexpr uint64_t kEntriesAtOnce = 8192;
constexpr int kMostMoves = 8;
constexpr uint64_t kDeletedHash = ~uint64_t{0};  // In a set.

}  // namespace

// A table that grows moves, and where it was is soon something else. So a piece of a long one
// counts only if the table is still there afterwards.
void ObjectReader::ForEachEntry(Address object, absl::FunctionRef<Table()> locate,
                                EntryFunction visit) {
  Table table = locate();
  if (table.count < kShortestFreshTable) {
    std::array<uint64_t, 3> words = {};
    for (uint64_t i = 0; i < table.count; ++i) {
      for (uint64_t word = 0; word < table.words; ++word) {
        words[word] = memory_->Read(table.entries + (i * table.words + word) * kWord);
      }
      visit(i, words.data());
    }
    return;
  }

  std::vector<uint64_t> words;
  int moves = 0;
  // What is added meanwhile is too new to matter, and might never end.
  for (uint64_t done = 0, most = table.count; done < std::min(table.count, most);) {
    uint64_t count = std::min(table.count - done, kEntriesAtOnce);
    words.resize(count * table.words);
    const bool read =
        memory_->CopyFresh(table.entries + done * table.words * kWord,
                           {reinterpret_cast<char*>(words.data()), words.size() * kWord});
    memory_->Forget(object, python_->header_size() + 6 * kWord);
    const Table before = std::exchange(table, locate());
    if (table.words > 1 && table.entries != before.entries) {
      // Our copy of the page that it has moved to is older than it.
      memory_->Forget();
      table = locate();
    }
    if (table.entries != before.entries || table.words != before.words || !read) {
      if (python_->References(object) == 0) return;
      if (++moves > kMostMoves) {
        torn_ = true;
        return;
      }
      if (table.words > 1) done = 0;  // Hashed entries change places.
      continue;
    }
    count = std::min(count, table.count - std::min(table.count, done));
    for (uint64_t i = 0; i < count; ++i) {
      if (deadline_->Passed()) return;
      visit(done + i, &words[i * table.words]);
    }
    done += count;
  }
}

void ObjectReader::VisitSequence(Address object, absl::FunctionRef<Table()> locate,
                                 Visitor& visitor) {
  // If its length was misread, what follows it must not pass for its items.
  bool ended = false;
  ForEachEntry(
      object, [&] { return ended ? Table() : locate(); },
      [&](uint64_t index, const uint64_t* item) {
        ended = ended || (*item != 0 && !LooksLikePointer(*item));
        if (*item != 0 && !ended)
          visitor.OnEdge({.target = *item, .link = Link::kElement, .label = index});
      });
}

std::optional<uint64_t> ObjectReader::LengthOf(Address object) {
  const Type* type = types_.Of(object);
  switch (type == nullptr ? Shape::kPlain : type->shape) {
    case Shape::kList:
    case Shape::kTuple:
    case Shape::kDeque:
      return python_->Length(object);
    case Shape::kDict:
      return python_->Field(object, python_body::kDictUsed);
    case Shape::kSet:
      return python_->Field(object, python_body::kSetUsed);
    case Shape::kRing:
      return python_->Field(object, python_body::kRingLength);
    default:
      return {};
  }
}

void ObjectReader::VisitCollection(Address object, const Type& type, Role role, Visitor& visitor) {
  if (LengthOf(object) >= kShortestFreshTable) {
    memory_->Forget(object, python_->header_size() + 6 * kWord);
    if (type.shape == Shape::kDict)
      memory_->Forget(python_->Field(object, python_body::kDictKeys), 5 * kWord);
  }
  if (role != Role::kNamespace) visitor.OnLength(LengthOf(object).value_or(0));
  if (type.shape == Shape::kDict) return VisitDict(object, role, visitor);
  if (type.shape == Shape::kSet) return VisitSet(object, visitor);
  if (type.shape == Shape::kDeque) return VisitDeque(object, visitor);
  const auto locate = [&]() -> Table {
    if (type.shape == Shape::kTuple) {
      return {python_->At(object, python_->heap().tuple_items), python_->Length(object)};
    }
    if (type.shape == Shape::kList) {
      return {python_->Field(object, python_body::kListItems), python_->Length(object)};
    }
    return {python_->Field(object, python_body::kRingItems),
            python_->Field(object, python_body::kRingCapacity)};
  };
  VisitSequence(object, locate, visitor);
  if (type.shape == Shape::kTuple) return;
  const BodyOffset room =
      type.shape == Shape::kList ? python_body::kListAllocated : python_body::kRingCapacity;
  // A list that is being sorted has -1, and its items are in a local of the sort.
  const int64_t slots = python_->Field<int64_t>(object, room);
  torn_ |= type.shape == Shape::kList && slots == -1;
  if (slots > 0) visitor.OnPiece(locate().entries, static_cast<uint64_t>(slots) * kWord);
}

// A table that is being resized has its new entries before it has filled them, and its thread may
// have lost the processor just then.
void ObjectReader::NoteMissing(Address table, uint64_t length_before, uint64_t found) {
  if (length_before < kShortestFreshTable || 2 * found >= length_before || deadline_->has_passed())
    return;
  memory_->Forget(table, python_->header_size() + 6 * kWord);
  torn_ |= python_->References(table) != 0 && 2 * found < LengthOf(table).value_or(0);
}

void ObjectReader::VisitDict(Address dict, Role role, Visitor& visitor) {
  const Link link = role == Role::kNamespace ? Link::kName : Link::kValue;
  if (const Address values = python_->Field(dict, python_body::kDictValues)) {
    // An instance's, which shares its keys.
    EdgeVisitor relabel([&](Edge edge) {
      edge.link = link;
      visitor.OnEdge(edge);
    });
    const Address keys = python_->Field(dict, python_body::kDictKeys);
    const uint64_t count = python_->KeysAt(keys).count;
    visitor.OnPiece(values, std::min(count, kShortestFreshTable) * kWord);
    return VisitValues(keys, values + python_->heap().dict.values, count, relabel);
  }
  DictKeys keys;
  const auto locate = [&]() -> Table {
    keys = python_->KeysAt(python_->Field(dict, python_body::kDictKeys));
    return {keys.entries, keys.count, keys.stride / kWord};
  };
  const uint64_t length = python_->Field(dict, python_body::kDictUsed);
  uint64_t found = 0;
  ForEachEntry(dict, locate, [&](uint64_t, const uint64_t* entry) {
    const Address key = entry[keys.stride / kWord - 2];
    const Address value = entry[keys.stride / kWord - 1];
    if (key == 0 || value == 0) return;
    ++found;
    visitor.OnEdge({.target = value, .link = link, .label = key});
    visitor.OnEdge({.target = key, .link = Link::kKey});
  });
  NoteMissing(dict, length, found);
  if (keys.count != 0) visitor.OnPiece(keys.address, keys.size);
}

void ObjectReader::VisitSet(Address set, Visitor& visitor) {
  const auto locate = [&]() -> Table {
    return {python_->Field(set, python_body::kSetTable),
            python_->Field(set, python_body::kSetMask) + 1, 2};
  };
  const uint64_t length = python_->Field(set, python_body::kSetUsed);
  uint64_t found = 0;
  ForEachEntry(set, locate, [&](uint64_t, const uint64_t* entry) {
    if (entry[0] == 0 || entry[1] == kDeletedHash) return;
    ++found;
    visitor.OnEdge({.target = entry[0], .link = Link::kValue});
  });
  NoteMissing(set, length, found);
  constexpr uint64_t kEntriesInside = 8;
  if (const Table table = locate(); table.count > kEntriesInside) {
    visitor.OnPiece(table.entries, table.count * table.words * kWord);
  }
}

void ObjectReader::VisitDeque(Address deque, Visitor& visitor) {
  // A queue reuses its blocks.
  const bool fresh = python_->Length(deque) >= kShortestFreshTable;
  const uint64_t length = python_->Length(deque);
  Address block = python_->Field(deque, python_body::kDequeFirstBlock);
  uint64_t slot = python_->Field(deque, python_body::kDequeFirstIndex);
  for (uint64_t index = 0; index < length && LooksLikePointer(block) && slot <= kDequeBlockLength;
       block = memory_->Read(block + (kDequeBlockLength + 1) * kWord), slot = 0) {
    if (fresh) memory_->Forget(block, (kDequeBlockLength + 2) * kWord);
    visitor.OnPiece(block, (kDequeBlockLength + 2) * kWord);
    for (; slot < kDequeBlockLength && index < length; ++slot, ++index) {
      if (deadline_->Passed()) return;
      const Address item = memory_->Read(block + (slot + 1) * kWord);
      visitor.OnEdge({.target = item, .link = Link::kElement, .label = index});
    }
  }
}

}  // namespace gputrace::inspect
