// Spells a path, step by step, as its author would.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/inspect/objects.h"
#include "tools/inspect/roots.h"

namespace gputrace::inspect {

// A name, with what it takes to find it in the source.
struct Variable {
  enum class Scope : uint8_t { kNone, kGlobal, kLocal, kAttribute };

  Scope scope = Scope::kNone;
  std::string name;
  std::string module;          // Of a global.
  SourceLine function;         // Of a local.
  bool in_closure = false;     // The function only shares it with the one around it.
  const Type* type = nullptr;  // The class of which it is an attribute.
};

struct Trail {
  std::string path;
  bool spelled = false;  // Whether `path` leads to this very object.
  bool known = false;    // Whether the path's author wrote its last step, and so would know it.
  bool users = false;
  bool through_private = false;  // It has entered what a library keeps to itself.
  std::string owner;
  std::vector<const Type*> types;
  std::optional<SourceLine> frame;
  uint64_t identity = 0;
  Variable variable;        // The last on the path.
  Variable users_variable;  // The last that the user named.
  Address holder = 0;       // The instance of which the last step is an attribute.

  // What the names of the next step are.
  struct Scope {
    Variable variable;  // All but the name.
    std::string owner;
    bool users = false;
    uint64_t identity = 0;
    Address instance = 0;
    std::string restart;  // If a path that begins here is better: a class's name, or "self".
    Address frame = 0;    // A generator's, whose locals they are.
  } scope;
  // It is one of several layers of a model, whose collections are told apart by name alone.
  bool one_of_layers = false;
  Address function = 0;       // On the way to its closure or its defaults.
  Link within = Link::kName;  // Which of those this is, if one.
  bool has_members = false;   // This is a dict that a torch.nn.Module shows as attributes.
};

class Speller {
 public:
  Speller(ObjectReader& reader, const Roots& roots) : reader_(&reader), roots_(&roots) {}

  Trail AtModule(const Module& module) const;
  Trail AtFrame(Address frame) const;
  // At an object that has no name. `frame` is the one that uses it, or 0.
  Trail AtUnnamed(Address object, Address frame) const;
  Trail Step(const Trail& from, const Edge& edge) const;
  // Into a layer that has no more than its neighbours: model.layers[*].
  Trail StepAmongLayers(const Trail& from, const Edge& edge) const;

  // "Rollout.on_done", for an edge of a cycle.
  std::string EdgeName(const Type& from, const Edge& edge) const;

 private:
  void StepByName(Trail& trail, const std::string& name) const;
  void StepIntoCollection(Trail& trail, const Edge& edge) const;
  void StepIntoFunction(Trail& trail, const Edge& edge) const;
  void Arrive(Trail& trail, Address object, const Type& type) const;
  // Makes the next step's names a function's locals, if that gives a better path than it has.
  void EnterFunction(Trail& trail, Address code, Address globals) const;
  std::string NameOf(const Edge& edge) const;

  ObjectReader* reader_;
  const Roots* roots_;
};

// Stable, unlike a hash table's.
uint64_t Fingerprint(uint64_t seed, std::string_view text);

bool IsIdentifier(std::string_view text);

}  // namespace gputrace::inspect
