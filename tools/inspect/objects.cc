#include "tools/inspect/objects.h"

#include <algorithm>

#include "cpython/text.h"
#include "tools/inspect/frames.h"

namespace gputrace::inspect {

ObjectReader::ObjectReader(const Interpreter& python, Deadline& deadline)
    : python_(&python),
      memory_(&python.memory()),
      deadline_(&deadline),
      types_(python),
      torch_(python, types_) {}

void ObjectReader::Forget() {
  memory_->Forget();
  types_.ForgetFailures();
}

bool ObjectReader::Visit(Address address, Role role, Visitor& visitor) {
  if (role == Role::kFrame) {
    if (CodeOf(*python_, address) == 0) return false;
    VisitFrame(address, true, visitor);
    return true;
  }
  if (role != Role::kObject && role != Role::kNamespace)
    return torch_.Visit(address, role, visitor);
  const Type* type = types_.Of(address);
  if (type == nullptr) return false;

  visitor.OnType(*type);
  visitor.OnPiece(address - type->before, type->before + SizeOf(address, *type));
  if (type->collection()) {
    VisitCollection(address, *type, role, visitor);
  } else if (type->shape >= Shape::kByteArray) {
    VisitResource(address, *type, visitor);
  } else if (type->shape >= Shape::kType) {
    VisitScope(address, *type, visitor);
  }
  VisitAttributes(address, *type, visitor);
  VisitFields(address, *type, visitor);
  if (type->wrapper != Wrapper::kNone) VisitWrapper(address, *type, visitor);
  if ((type->flags & kTypeOnHeap) != 0) visitor.OnEdge({.target = python_->TypeOf(address)});
  return true;
}

uint64_t ObjectReader::SizeOf(Address object, const Type& type) const {
  switch (type.shape) {
    case Shape::kStr: {
      const PythonStr str = ReadStr(*memory_, python_->layout(), object);
      const uint64_t header =
          str.data - object <= type.basic_size ? str.data - object : type.basic_size;
      return header + (str.length + 1) * str.width;
    }
    case Shape::kInt:
      return type.basic_size + python_->Digits(object) * type.item_size;
    case Shape::kType:
    case Shape::kGenerator:
    case Shape::kFrame:
      // These do not count their items, and a static type is smaller still.
      return type.basic_size;
    default:
      return type.basic_size + (type.item_size != 0 ? python_->Length(object) * type.item_size : 0);
  }
}

void ObjectReader::VisitField(Address object, BodyOffset field, Link link, Visitor& visitor) const {
  if (const Address target = python_->Field(object, field)) {
    visitor.OnEdge({.target = target, .link = link});
  }
}

void ObjectReader::VisitFields(Address object, const Type& type, Visitor& visitor) {
  // VisitScope has told of these under better names.
  const auto told = [&](uint32_t offset) {
    const PythonFunctionLayout& function = python_->heap().function;
    return type.shape == Shape::kFunction && offset >= python_->At(0, function.defaults) &&
           offset <= python_->At(0, function.closure);
  };
  for (const Type::Member& member : type.members) {
    const Address target = memory_->Read(object + member.offset);
    if (target == 0 || told(member.offset)) continue;
    // No path should go through these.
    const bool plumbing = type.shape >= Shape::kFunction && type.shape <= Shape::kTraceback;
    visitor.OnEdge({.target = target,
                    .link = plumbing ? Link::kHidden : Link::kName,
                    .member = member.name.c_str()});
  }
  if (type.unexplained.empty()) return;
  if (type.module.empty() && type.basic_size <= python_->header_size() + 2 * kWord &&
      type.unexplained[0].may_own && torch_.VisitNodeObject(object, visitor)) {
    return;
  }
  for (const Type::Unexplained& word : type.unexplained) {
    const Address target = memory_->Read(object + word.offset);
    if (!LooksLikePointer(target) || target == object || told(word.offset)) continue;
    const Region::Kind region = memory_->RegionOf(target).kind;
    if (region == Region::Kind::kModule) continue;
    if (types_.Guess(target) == nullptr) {
      if (word.may_own) visitor.OnOpaque(target);
    } else if (word.may_be_object) {
      visitor.OnEdge({.target = target});
    }
  }
}

Address ObjectReader::Attribute(Address object, std::string_view name) {
  const Type* type = types_.Of(object);
  if (type == nullptr) return 0;
  for (const Type::Member& member : type->members) {
    if (member.name == name) return memory_->Read(object + member.offset);
  }
  Address found = 0;
  EdgeVisitor visitor([&](const Edge& edge) {
    if (edge.role == Role::kNamespace) {
      found = python_->Lookup(edge.target, name);
    } else if (python_->TextIs(edge.label, name)) {
      found = edge.target;
    }
  });
  VisitAttributes(object, *type, visitor);
  return found;
}

}  // namespace gputrace::inspect
