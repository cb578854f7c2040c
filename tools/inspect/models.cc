#include "tools/inspect/models.h"

#include <algorithm>
#include <deque>
#include <map>

#include "tools/inspect/frames.h"
#include "tools/inspect/objects.h"
#include "tools/inspect/roots.h"
#include "tools/inspect/text.h"
#include "tools/ledger/stages.h"

namespace gputrace::inspect {
namespace {

constexpr auto kSurveyTime = std::chrono::milliseconds(400);
constexpr uint64_t kSurveyMemory = 16 << 20;
// As deep as `trainer.strategy.optimizers[0].optimizer`, where each object has a dict.
constexpr int kDeepestModel = 10;
constexpr size_t kMostNearObjects = 50'000;
// A longer collection is data. A notebook's globals are no collection.
constexpr size_t kMostModelsInCollection = 64;
constexpr int kDeepestModule = 64;

class Surveyor {
 public:
  Surveyor(ObjectReader& reader, const Roots& roots)
      : reader_(reader), python_(reader.python()), roots_(roots) {}

  Survey Run(bool waits) && {
    const std::vector<Call> calls = waits ? RunningModules() : std::vector<Call>();
    for (const Call& call : calls) AddModule(call.module, 0, 0);
    Search();
    const auto most =
        std::ranges::max_element(by_item_size_, {}, [](auto& at) { return at.second; });
    if (most != by_item_size_.end()) survey_.outline.item_size = most->first;
    OutlineLayers(calls);
    return std::move(survey_);
  }

 private:
  struct Layer {
    const Type* type = nullptr;
    Address parent = 0;
    std::vector<Address> children;
    uint64_t parameters = 0;  // With those of its children.
  };

  struct Call {
    Address module = 0;
    std::optional<TensorFacts> input;
  };

  bool Is(Address object, std::string_view type) {
    const Type* own = reader_.types().Of(object);
    return own != nullptr && own->Is(type);
  }

  std::vector<Address> ElementsOf(Address collection) {
    std::vector<Address> elements;
    reader_.ForEachEdge(collection, Role::kObject, [&](const Edge& edge) {
      if (edge.link == Link::kElement || edge.link == Link::kValue) elements.push_back(edge.target);
    });
    return elements;
  }

  std::optional<TensorFacts> TensorAt(Address object) {
    const Type* type = reader_.types().Of(object);
    if (type == nullptr || type->shape != Shape::kTensor) return {};
    Address tensor = 0;
    EdgeVisitor visitor([&](const Edge& edge) { tensor = edge.target; });
    reader_.torch().VisitTensorObject(object, visitor);
    return reader_.torch().FactsOf(tensor);
  }

  // A DTensor's data is that of its local shard.
  std::optional<TensorFacts> DataOf(std::optional<TensorFacts> tensor) {
    if (!tensor || tensor->size != 0) return tensor;
    return TensorAt(reader_.Attribute(tensor->object, "_local_tensor"));
  }

  void AddStorage(const std::optional<TensorFacts>& tensor, TensorRole role) {
    const auto data = DataOf(tensor);
    if (!data || data->size == 0 || !data->on_gpu) return;
    Survey::Storage& storage = survey_.storages[data->data];
    if (storage.role == TensorRole::kOther) storage = {data->size, role};
  }

  // Returns its size.
  uint64_t AddParameter(Address object, bool trained) {
    const auto tensor = TensorAt(object);
    const auto data = DataOf(tensor);
    if (!data || data->size == 0) return 0;
    AddStorage(data, TensorRole::kParameters);
    AddStorage(reader_.torch().FactsOf(tensor->gradient), TensorRole::kGradients);
    const uint64_t bytes = std::min(data->size, data->elements * data->item_size);
    if (parameters_.insert(object).second) {
      survey_.outline.parameters += bytes;
      by_item_size_[data->item_size] += bytes;
    }
    // An optimizer is often given frozen parameters too, and they have no state.
    if (trained && tensor->requires_grad && trained_.insert(object).second)
      survey_.outline.trained += bytes;
    return bytes;
  }

  uint64_t AddModule(Address module, Address parent, int depth) {
    if (depth > kDeepestModule || reader_.deadline().Passed() ||
        !Is(module, "torch.nn.modules.module.Module")) {
      return 0;
    }
    const auto [entry, added] = layers_.try_emplace(module, Layer{reader_.types().Of(module)});
    Layer& layer = entry->second;
    if (layer.parent == 0) layer.parent = parent;
    if (!added) return layer.parameters;
    for (const Address parameter : ElementsOf(reader_.Attribute(module, "_parameters")))
      layer.parameters += AddParameter(parameter, false);
    for (const Address buffer : ElementsOf(reader_.Attribute(module, "_buffers")))
      AddStorage(TensorAt(buffer), TensorRole::kOther);
    layer.children = ElementsOf(reader_.Attribute(module, "_modules"));
    for (const Address child : layer.children)
      layer.parameters += AddModule(child, module, depth + 1);
    return layer.parameters;
  }

  void AddOptimizer(Address optimizer) {
    const std::vector<Address> groups = ElementsOf(reader_.Attribute(optimizer, "param_groups"));
    for (const Address group : groups) {
      for (const Address parameter : ElementsOf(python_.Lookup(group, "params")))
        AddParameter(parameter, true);
    }
    for (const Address state : ElementsOf(reader_.Attribute(optimizer, "state"))) {
      for (const Address value : ElementsOf(state))
        AddStorage(TensorAt(value), TensorRole::kOptimizer);
    }

    // A wrapper has no family, and gives way to what it wraps.
    ModelOutline& outline = survey_.outline;
    if (groups.empty() || !outline.family.empty()) return;
    const Type& type = *reader_.types().Of(optimizer);
    outline.optimizer = type.name;
    for (std::string_view name : type.lineage) {
      if (DropPrefix(name, "torch.optim.") && !name.starts_with("optimizer.") &&
          outline.family.empty())
        outline.family = name.substr(0, name.find('.'));
    }
    const auto setting = [&](std::string_view name) { return python_.Lookup(groups[0], name); };
    const auto is_bool = [&](Address value, uint64_t wanted) {
      return Is(value, "bool") && python_.Number(value) == wanted;
    };
    outline.momentum = Is(setting("momentum"), "float");  // Its default is the int 0.
    outline.lean = is_bool(setting("fused"), 1) || is_bool(setting("foreach"), 0);
  }

  // Breadth first, so that what is near is found before a limit is met.
  void Search() {
    struct Place {
      Address address;
      Role role;
      int depth;
    };
    std::deque<Place> places;
    for (const RunningFrame& frame : roots_.frames())
      places.push_back({frame.frame, Role::kFrame, 0});
    for (const Module& module : roots_.modules()) {
      if (module.users) places.push_back({module.globals, Role::kNamespace, 0});
    }
    absl::flat_hash_set<Address> seen;
    for (; !places.empty() && !reader_.deadline().Passed(); places.pop_front()) {
      const Place at = places.front();
      if (at.role == Role::kObject && !Examine(at.address)) continue;
      size_t elements = 0;
      reader_.ForEachEdge(at.address, at.role, [&](const Edge& edge) {
        const bool element = edge.link == Link::kElement || edge.link == Link::kValue;
        const bool followed = element ? ++elements <= kMostModelsInCollection
                                      : edge.link == Link::kName || edge.link == Link::kContents;
        if (followed && at.depth < kDeepestModel && seen.size() < kMostNearObjects &&
            seen.insert(edge.target).second) {
          places.push_back({edge.target, edge.role, at.depth + 1});
        }
      });
    }
  }

  // Returns whether a model may lie beyond it.
  bool Examine(Address object) {
    const Type* type = reader_.types().Of(object);
    if (type == nullptr) return false;
    if (type->Is("torch.nn.modules.module.Module")) {
      AddModule(object, 0, 0);
      return false;
    }
    if (type->Is("torch.nn.parameter.Parameter")) AddParameter(object, false);
    if (type->Is("torch.optim.optimizer.Optimizer")) AddOptimizer(object);
    return type->shape == Shape::kPlain || type->shape == Shape::kCell || type->collection();
  }

  Address Local(Address frame, std::string_view name) {
    Address found = 0;
    reader_.ForEachEdge(frame, Role::kFrame, [&](const Edge& edge) {
      if (edge.link == Link::kName && python_.TextIs(edge.label, name)) found = edge.target;
    });
    const Type* type = reader_.types().Of(found);
    const bool cell = type != nullptr && type->shape == Shape::kCell;
    return cell ? python_.Field(found, python_body::kCellContents) : found;
  }

  std::optional<TensorFacts> InputOf(Address frame) {
    for (const std::string_view name : {"args", "kwargs"}) {
      for (const Address argument : ElementsOf(Local(frame, name))) {
        if (auto tensor = TensorAt(argument); tensor && tensor->shape.size() >= 2) return tensor;
      }
    }
    return {};
  }

  // Outermost first. Empty if several threads run models.
  std::vector<Call> RunningModules() {
    std::vector<Call> all;
    for (const PythonThread& thread : ReadThreads(python_)) {
      std::vector<Call> calls;
      for (const Address frame : thread.frames) {
        const SourceLine code = DescribeCode(python_, CodeOf(python_, frame));
        if (IsModuleCall({code.file, code.function}))
          calls.insert(calls.begin(), {Local(frame, "self"), InputOf(frame)});
      }
      if (!calls.empty() && !all.empty()) return {};
      if (!calls.empty()) all = std::move(calls);
    }
    return all;
  }

  bool IsWithin(Address module, Address outer) const {
    for (int depth = 0; module != outer && depth < kDeepestModule; ++depth) {
      const auto layer = layers_.find(module);
      if (layer == layers_.end()) return false;
      module = layer->second.parent;
    }
    return module == outer;
  }

  Address RootOf(Address module) const {
    for (int depth = 0; depth < kDeepestModule && layers_.contains(module); ++depth) {
      if (layers_.at(module).parent == 0) break;
      module = layers_.at(module).parent;
    }
    return module;
  }

  // The children of one module that have one class and one size, and the most parameters.
  std::vector<Address> LikeLayers(Address root) const {
    std::map<std::tuple<Address, const Type*, uint64_t>, std::vector<Address>> runs;
    for (const auto& [module, layer] : layers_) {
      for (const Address child : layer.children) {
        if (const auto own = layers_.find(child); own != layers_.end() && IsWithin(module, root))
          runs[{module, own->second.type, own->second.parameters}].push_back(child);
      }
    }
    const auto weight = [](const auto& run) {
      return run.second.size() < 2 ? 0 : run.second.size() * std::get<2>(run.first);
    };
    const auto best = std::ranges::max_element(runs, {}, weight);
    return best != runs.end() && weight(*best) != 0 ? best->second : std::vector<Address>();
  }

  uint64_t LogitsAfter(Address root, Address container, const TensorFacts& input) {
    const uint64_t width = input.shape.back();
    uint64_t widest = 0;
    for (const auto& [module, layer] : layers_) {
      if (!layer.type->Is("torch.nn.modules.linear.Linear") || !IsWithin(module, root) ||
          (container != root && IsWithin(module, container))) {
        continue;
      }
      const auto weight =
          TensorAt(python_.Lookup(reader_.Attribute(module, "_parameters"), "weight"));
      if (weight && weight->shape.size() == 2 && weight->shape[1] == width)
        widest = std::max(widest, weight->shape[0]);
    }
    return widest > width && width != 0 ? input.elements / width * widest * sizeof(float) : 0;
  }

  void OutlineLayers(const std::vector<Call>& calls) {
    ModelOutline& outline = survey_.outline;
    if (layers_.empty()) return;
    if (!calls.empty() && calls[0].input) outline.batch = calls[0].input->shape[0];
    const auto largest =
        std::ranges::max_element(layers_, {}, [](const auto& at) { return at.second.parameters; });
    const Address root = RootOf(calls.empty() ? largest->first : calls[0].module);
    const std::vector<Address> like = LikeLayers(root);
    if (like.empty()) return;
    const Layer& first = layers_.at(like[0]);
    outline.layers = like.size();
    outline.layer_parameters = first.parameters;
    if (!layers_.contains(first.parent)) return;

    // What lies between two like layers, such as an activation, counts with the one before it.
    const std::vector<Address>& siblings = layers_.at(first.parent).children;
    for (const Call& call : calls) {
      const auto running = std::ranges::find(siblings, call.module);
      if (running == siblings.end()) continue;
      const auto is_like = [&](Address module) { return std::ranges::count(like, module) != 0; };
      const auto begun =
          static_cast<uint64_t>(std::count_if(siblings.begin(), running + 1, is_like));
      const bool beyond = std::none_of(running, siblings.end(), is_like);
      if (begun == 0 ||
          (beyond && layers_.contains(*running) && layers_.at(*running).parameters != 0))
        return;
      outline.layers_done = begun - 1;
      outline.called_singly = &call == calls.data();
      if (!call.input) return;
      outline.layer_input = call.input->elements * call.input->item_size;
      outline.logits = LogitsAfter(root, first.parent, *call.input);
      return;
    }
  }

  ObjectReader& reader_;
  const Interpreter& python_;
  const Roots& roots_;
  Survey survey_;
  std::map<Address, Layer> layers_;
  absl::flat_hash_set<Address> parameters_;
  absl::flat_hash_set<Address> trained_;
  std::map<uint64_t, uint64_t> by_item_size_;
};

}  // namespace

absl::StatusOr<Survey> SurveyModels(Target target, bool waits) {
  Memory memory(*target.memory, target.regions, kSurveyMemory);
  const absl::StatusOr<Interpreter> python = Interpreter::Find(memory, target.symbols);
  if (!python.ok()) return python.status();
  const Roots roots(*python);
  Deadline deadline;
  deadline.Set(Deadline::Clock::now() + kSurveyTime);
  ObjectReader reader(*python, deadline);
  Survey survey = Surveyor(reader, roots).Run(waits);
  // The storages that it saw are right all the same, but no sum is.
  if (deadline.has_passed()) survey.outline = {};
  return survey;
}

}  // namespace gputrace::inspect
