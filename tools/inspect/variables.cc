// The objects that give names to others: instances, classes, functions, frames and caches.
#include <algorithm>

#include "tools/inspect/frames.h"
#include "tools/inspect/objects.h"

namespace gputrace::inspect {
namespace {

constexpr uint64_t kMostVariables = 4096;
constexpr uint64_t kMostStackSlots = 256;

void VisitNamespace(Address dict, Visitor& visitor) {
  if (dict != 0)
    visitor.OnEdge({.target = dict, .link = Link::kContents, .role = Role::kNamespace});
}

}  // namespace

void ObjectReader::VisitValues(Address keys, Address values, uint64_t most, Visitor& visitor) {
  const DictKeys shared = python_->KeysAt(keys);
  for (uint64_t i = 0; i < std::min({shared.count, most, kMostVariables}); ++i) {
    if (const Address value = memory_->Read(values + i * kWord)) {
      const Address name = memory_->Read(shared.entries + (i + 1) * shared.stride - 2 * kWord);
      visitor.OnEdge({.target = value, .link = Link::kName, .label = name});
    }
  }
}

void ObjectReader::VisitAttributes(Address object, const Type& type, Visitor& visitor) {
  if (!type.managed_dict) {
    if (type.dict_offset == 0) return;
    // A negative offset counts from the end of the items.
    const uint64_t end = (SizeOf(object, type) + kWord - 1) / kWord * kWord;
    return VisitNamespace(
        memory_->Read(object + type.dict_offset + (type.dict_offset < 0 ? end : 0)), visitor);
  }
  const Address field = object + python_->heap().dict.managed_dict;
  const Address dict = memory_->Read(field);
  const bool tagged = python_->minor() == 12 && dict % 2 != 0;
  if (dict != 0 && !tagged) return VisitNamespace(dict, visitor);

  // Until something asks for its __dict__, an instance has only the values.
  Address values = tagged ? dict + 1 : python_->minor() == 11 ? memory_->Read(field - kWord) : 0;
  uint64_t count = python_->KeysAt(type.shared_keys).count;
  if (type.inline_values &&
      memory_->Read<uint8_t>(object + type.basic_size + kInlineValuesValid) != 0) {
    count = memory_->Read<uint8_t>(object + type.basic_size);
    values = object + type.basic_size + python_->heap().dict.values;
  }
  if (values == 0) return;
  visitor.OnPiece(values, (std::min(count, kMostVariables) + 1) * kWord);
  VisitValues(type.shared_keys, values, count, visitor);
}

std::vector<Address> ObjectReader::VariableNames(Address code) const {
  const PythonVariablesLayout& layout = python_->heap().variables;
  std::vector<Address> names;
  for (const FieldOffset field : {layout.names, layout.cell_names, layout.free_names}) {
    if (field == kNoField) continue;
    const Address tuple = memory_->Read(code + field);
    for (uint64_t i = 0; i < std::min(python_->Length(tuple), kMostVariables); ++i) {
      names.push_back(python_->TupleItem(tuple, i));
    }
  }
  return names;
}

// Of a frame that is not running. Since 3.11 that includes its variables, which clear() drops.
uint64_t ObjectReader::SlotsInUse(Address frame) const {
  const PythonVariablesLayout& layout = python_->heap().variables;
  const uint32_t minor = python_->minor();
  if (minor >= 10 && minor <= 13)
    return std::max(memory_->Read<int32_t>(frame + layout.stack_top), 0);
  const Address top = memory_->Read(frame + layout.stack_top);
  return top < frame + layout.slots ? 0 : (top - frame - layout.slots) / kWord;
}

void ObjectReader::VisitFrame(Address frame, bool running, Visitor& visitor) {
  const PythonVariablesLayout& layout = python_->heap().variables;
  const Address code = CodeOf(*python_, frame);
  if (code == 0) return;
  const std::vector<Address> names = VariableNames(code);
  uint64_t slots =
      names.size() +
      std::min<uint64_t>(memory_->Read<uint32_t>(code + layout.stack_size), kMostStackSlots);
  if (!running) {
    uint64_t used = SlotsInUse(frame);
    if (python_->minor() == 10) used += names.size();
    slots = std::min(slots, python_->minor() < 10 ? std::max<uint64_t>(used, names.size()) : used);
  }
  for (uint64_t i = 0; i < slots; ++i) {
    const uint64_t reference = memory_->Read(frame + layout.slots + i * kWord);
    const Address target = reference & ~kReferenceTags;
    if (!LooksLikePointer(target) || (reference & kReferenceTags) == kReferenceTags) continue;
    if (i < names.size()) {
      visitor.OnEdge({.target = target, .link = Link::kName, .label = names[i]});
    } else {
      visitor.OnEdge({.target = target, .link = running ? Link::kTemporary : Link::kHidden});
    }
  }
  // A class's body and exec() keep their locals in a dict. A function's is a stale copy.
  const Address locals = memory_->Read(frame + layout.locals_dict);
  if (locals != 0 && locals != memory_->Read(frame + layout.globals)) {
    if ((memory_->Read<uint32_t>(code + python_->layout().code.flags) & kCodeNewLocals) == 0) {
      VisitNamespace(locals, visitor);
    } else {
      visitor.OnEdge({.target = locals});
    }
  }
  if (layout.function != kNoField) {
    visitor.OnEdge({.target = memory_->Read(frame + layout.function) & ~kReferenceTags});
  }
}

Address ObjectReader::FrameOf(Address object, const Type& type) const {
  const PythonVariablesLayout& layout = python_->heap().variables;
  if (python_->minor() < 11) return type.shape == Shape::kFrame ? object : 0;
  if (type.shape == Shape::kGenerator) {
    const bool suspended = memory_->Read<int8_t>(object + layout.generator_state) < 0;
    return suspended ? object + layout.generator_frame : 0;
  }
  if (type.shape != Shape::kFrame) return 0;
  const Address frame = python_->Field(object, python_body::kFrameObjectFrame);
  const auto owner = memory_->Read<uint8_t>(frame + python_->layout().frame.owner);
  return owner == kFrameOwnedByFrameObject ? frame : 0;
}

void ObjectReader::VisitScope(Address object, const Type& type, Visitor& visitor) {
  const PythonHeapLayout& heap = python_->heap();
  if (const Address frame = FrameOf(object, type)) VisitFrame(frame, false, visitor);
  switch (type.shape) {
    case Shape::kType:
      VisitField(object, python_body::kTypeBases, Link::kHidden, visitor);
      VisitField(object, python_body::kTypeOrder, Link::kHidden, visitor);
      if (const Address subclasses = python_->Field(object, python_body::kTypeSubclasses);
          LooksLikePointer(subclasses)) {
        visitor.OnEdge({.target = subclasses});
      }
      break;
    case Shape::kFunction:
      VisitField(object, heap.function.closure, Link::kClosure, visitor);
      VisitField(object, heap.function.defaults, Link::kDefaults, visitor);
      VisitField(object, heap.function.keyword_defaults, Link::kDefaults, visitor);
      break;
    case Shape::kCell:
      VisitField(object, python_body::kCellContents, Link::kContents, visitor);
      break;
    case Shape::kFrame:
      visitor.OnEdge({.target = python_->minor() < 11
                                    ? memory_->Read(object + python_->layout().frame.previous)
                                    : python_->Field(object, python_body::kFrameObjectBack)});
      break;
    case Shape::kGenerator:
      if (python_->minor() < 11) {
        visitor.OnEdge({.target = memory_->Read(object + heap.variables.generator_frame),
                        .link = Link::kContents});
      }
      break;
    case Shape::kThreadLocal:
      // One of its fields is a dict of each thread's attributes.
      for (const Type::Unexplained& word : type.unexplained) {
        python_->ForEachItem(memory_->Read(object + word.offset), [&](Address, Address value) {
          const Type* kind = types_.Of(value);
          if (kind != nullptr && kind->shape == Shape::kDict) VisitNamespace(value, visitor);
        });
      }
      break;
    case Shape::kCache:
      VisitField(object, python_body::kCacheDict, Link::kHidden, visitor);
      VisitField(object, python_body::kCacheFunction, Link::kHidden, visitor);
      break;
    case Shape::kCacheLink:
      // Its links to its neighbours are borrowed.
      VisitField(object, python_body::kCacheLinkResult, Link::kContents, visitor);
      VisitField(object, python_body::kCacheLinkKey, Link::kKey, visitor);
      break;
    default:
      break;
  }
}

}  // namespace gputrace::inspect
