#include "tools/inspect/trail.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "spdlog/fmt/fmt.h"
#include "tools/inspect/frames.h"

namespace gputrace::inspect {
namespace {

constexpr size_t kLongestName = 128;

// A key is data. Tokens and hashes can be identifiers too, but are longer or have more digits.
bool IsShowableKey(std::string_view key) {
  constexpr size_t kLongestKey = 32;
  constexpr int kMostDigits = 4;
  return IsIdentifier(key) && key.size() <= kLongestKey &&
         std::ranges::count_if(key, absl::ascii_isdigit) <= kMostDigits &&
         std::ranges::all_of(key, absl::ascii_isascii);
}

void Append(std::string& path, std::string_view name) {
  if (!path.empty()) path += '.';
  path += name;
}

void Restart(Trail& trail, std::string path, bool users) {
  trail.path = std::move(path);
  trail.spelled = true;
  trail.users = users;
  trail.through_private = false;
  trail.frame.reset();
}

}  // namespace

uint64_t Fingerprint(uint64_t seed, std::string_view text) {
  uint64_t hash = (seed ^ 0xcbf29ce484222325) * 0x9e3779b97f4a7c15;
  for (const char c : text) hash = (hash ^ static_cast<uint8_t>(c)) * 0x100000001b3;
  return hash;
}

bool IsIdentifier(std::string_view text) {
  return !text.empty() && !absl::ascii_isdigit(text[0]) && std::ranges::all_of(text, [](char c) {
    return absl::ascii_isalnum(c) || c == '_' || !absl::ascii_isascii(c);
  });
}

Trail Speller::AtModule(const Module& module) const {
  Trail trail;
  Restart(trail, module.users && IsMainModule(module.name) ? "" : module.name, module.users);
  trail.scope = {.variable = {.scope = Variable::Scope::kGlobal, .module = module.name},
                 .owner = module.name,
                 .users = module.users,
                 .identity = Fingerprint(0, module.name)};
  return trail;
}

Trail Speller::AtFrame(Address frame) const {
  const Interpreter& python = reader_->python();
  Trail trail;
  EnterFunction(trail, CodeOf(python, frame),
                python.memory().Read(frame + python.heap().variables.globals));
  trail.frame = trail.scope.variable.function;
  return trail;
}

Trail Speller::AtUnnamed(Address object, Address frame) const {
  Trail trail = frame != 0 ? AtFrame(frame) : Trail();
  const Type* type = reader_->types().Of(object);
  trail.path = fmt::format("<unnamed {}>", type == nullptr ? "object" : type->lineage[0]);
  trail.owner = trail.scope.owner;
  trail.spelled = false;
  trail.identity = Fingerprint(frame != 0 ? trail.scope.identity : object, trail.path);
  if (type != nullptr) Arrive(trail, object, *type);
  return trail;
}

void Speller::EnterFunction(Trail& trail, Address code, Address globals) const {
  const Module* module = roots_->WithGlobals(globals);
  const bool users = module != nullptr && module->users;
  // The user's name for a library's generator or closure says more than the library's locals.
  if (trail.users && !users) {
    trail.spelled = false;
    trail.scope = {};
    return;
  }
  const SourceLine function = DescribeCode(reader_->python(), code);
  const std::string owner = Qualified(module == nullptr ? "" : module->name, function.function);
  Restart(trail, "", users);
  trail.scope = {.variable = {.scope = Variable::Scope::kLocal, .function = function},
                 .owner = owner,
                 .users = users,
                 .identity = Fingerprint(function.line, owner)};
}

std::string Speller::NameOf(const Edge& edge) const {
  return edge.member != nullptr ? edge.member : reader_->python().Text(edge.label, kLongestName);
}

Trail Speller::Step(const Trail& from, const Edge& edge) const {
  Trail trail = from;
  trail.within = Link::kName;
  trail.has_members = false;
  if (edge.link != Link::kContents) {
    trail.known = false;
    trail.holder = 0;
  }
  if (from.within != Link::kName) {
    trail.within = from.within;
    StepIntoFunction(trail, edge);
  } else if (edge.link == Link::kName) {
    StepByName(trail, NameOf(edge));
    // A native type's members are its workings, such as a file's buffer.
    if (edge.member != nullptr && !trail.scope.users) trail.known = false;
  } else if (edge.link == Link::kElement || edge.link == Link::kValue) {
    trail.has_members = from.has_members;
    trail.known = from.known || (from.has_members && from.users);
    StepIntoCollection(trail, edge);
  } else if (edge.link == Link::kClosure || edge.link == Link::kDefaults) {
    trail.within = edge.link;
    return trail;
  } else if (edge.link != Link::kContents) {
    trail.spelled = false;
  }
  if (trail.one_of_layers) {
    trail.known = false;
    trail.identity = Fingerprint(0, trail.owner + trail.path);
  }
  if (edge.role == Role::kNamespace) {
    trail.known = false;
  } else if (const Type* type = reader_->types().Of(edge.target)) {
    Arrive(trail, edge.target, *type);
  }
  return trail;
}

Trail Speller::StepAmongLayers(const Trail& from, const Edge& edge) const {
  Trail trail = Step(from, edge);
  if (trail.spelled && trail.path.ends_with(']')) trail.path = from.path + "[*]";
  trail.one_of_layers = true;
  trail.known = false;
  return trail;
}

void Speller::StepByName(Trail& trail, const std::string& name) const {
  const Interpreter& python = reader_->python();
  const Trail::Scope& scope = trail.scope;
  if (const Address frame = scope.frame) {
    EnterFunction(trail, CodeOf(python, frame),
                  python.memory().Read(frame + python.heap().variables.globals));
  } else if (!scope.restart.empty()) {
    Restart(trail, scope.restart, scope.users);
  }
  trail.spelled = trail.spelled && IsIdentifier(name);
  if (!trail.spelled) return;
  const Type* type = scope.variable.type;
  if (scope.instance != 0 && type != nullptr && type->Is("torch.nn.modules.module.Module") &&
      (name == "_modules" || name == "_parameters" || name == "_buffers")) {
    trail.has_members = true;
    return;
  }
  const bool is_private = name.starts_with('_');
  const bool first = scope.instance == 0;
  trail.known = scope.users || (!trail.users && (first || !is_private));
  trail.through_private = trail.through_private || (is_private && !trail.known);
  Append(trail.path, name);
  trail.owner = scope.owner;
  trail.identity = Fingerprint(scope.identity, name);
  trail.holder = scope.instance;
  trail.variable = scope.variable;
  trail.variable.name = name;
  if (scope.users) trail.users_variable = trail.variable;
}

void Speller::StepIntoCollection(Trail& trail, const Edge& edge) const {
  const bool member = std::exchange(trail.has_members, false);
  if (!trail.spelled) {
    trail.known = false;
    return;
  }
  const std::string key = edge.link == Link::kValue ? NameOf(edge) : "";
  const bool numbered =
      member && !key.empty() && key.size() < 8 && std::ranges::all_of(key, absl::ascii_isdigit);
  const std::string step = edge.link == Link::kElement ? fmt::format("[{}]", edge.label)
                           : numbered                  ? fmt::format("[{}]", key)
                           : !IsShowableKey(key)       ? "[...]"
                           : member                    ? "." + key
                                                       : fmt::format("[\"{}\"]", key);
  trail.known = trail.known && (numbered || IsShowableKey(key));
  trail.path += step;
  trail.identity = Fingerprint(step == "[...]" ? edge.target : trail.identity, step);
}

// From the tuple of its cells or of its defaults, or the dict of its keywords' defaults.
void Speller::StepIntoFunction(Trail& trail, const Edge& edge) const {
  const Interpreter& python = reader_->python();
  const PythonFunctionLayout& layout = python.heap().function;
  const bool closure = std::exchange(trail.within, Link::kName) == Link::kClosure;
  const Address code = python.Field(trail.function, layout.code);
  Address name = edge.link == Link::kValue ? edge.label : 0;
  if (edge.link == Link::kElement) {
    const std::vector<Address> names = reader_->VariableNames(code);
    const uint64_t end =
        closure ? names.size()
                : python.memory().Read<uint32_t>(code + python.heap().variables.argument_count);
    const uint64_t index =
        end + edge.label -
        python.Length(python.Field(trail.function, closure ? layout.closure : layout.defaults));
    if (index < names.size()) name = names[index];
  }
  EnterFunction(trail, code, python.Field(trail.function, layout.globals));
  if (trail.spelled) {
    const Module* module = roots_->WithGlobals(python.Field(trail.function, layout.globals));
    // Up to 3.10 only the function has the qualified name.
    trail.scope.owner = Qualified(module == nullptr ? "" : module->name,
                                  python.Text(python.Field(trail.function, layout.name)));
    trail.scope.variable.in_closure = closure;
  }
  StepByName(trail, python.Text(name, kLongestName));
}

void Speller::Arrive(Trail& trail, Address object, const Type& type) const {
  if (type.shape == Shape::kCell) return;
  trail.types.push_back(&type);
  if (type.shape == Shape::kFunction) trail.function = object;
  const Type* self = type.shape == Shape::kType ? reader_->types().At(object) : nullptr;
  const Type& named = self != nullptr ? *self : type;
  const bool users = roots_->IsUsers(named.module);
  // A thread's or a function's attributes are whatever its user has put there.
  const bool open = type.shape == Shape::kThreadLocal || type.shape == Shape::kFunction ||
                    type.lineage[0] == "types.SimpleNamespace" ||
                    type.lineage[0] == "argparse.Namespace";
  trail.scope = {.variable = {.scope = Variable::Scope::kAttribute, .type = &named},
                 .owner = named.lineage[0],
                 .users = users || (open && trail.users && trail.known),
                 .identity = object,
                 .instance = self != nullptr ? 0 : object,
                 .frame = reader_->FrameOf(object, type)};
  const bool poor = !trail.spelled || !trail.users || trail.through_private;
  if (self != nullptr && (users || poor)) {
    trail.scope.restart = users && IsMainModule(self->module) ? self->name : self->lineage[0];
  } else if (users && poor) {
    trail.scope.restart = "self";
  }
}

std::string Speller::EdgeName(const Type& from, const Edge& edge) const {
  if (edge.link == Link::kName || edge.member != nullptr) {
    const std::string name = NameOf(edge);
    if (IsIdentifier(name)) return fmt::format("{}.{}", from.name, name);
  }
  if (edge.link == Link::kClosure) return from.name + ".__closure__";
  const Type* target = reader_->types().Of(edge.target);
  if (target != nullptr && target->shape == Shape::kTraceback) {
    return from.name + (from.shape == Shape::kTraceback ? ".tb_next" : ".__traceback__");
  }
  return from.collection() ? from.name + "[...]" : from.name;
}

}  // namespace gputrace::inspect
