// A PyTorch job on one card, written tensor by tensor. Each tensor gets a segment of its own.
#pragma once

#include <sstream>

#include "tests/analyzer/scripted_report.h"
#include "tools/ledger/survey.h"
#include "tools/symbolize/stack_names.h"
#include "trace_format/gpu.h"
#include "trace_format/varint.h"

namespace gputrace {

inline constexpr uint64_t kGpuMiB = 1 << 20;

class ScriptedGpu {
 public:
  struct Call {
    auto operator<=>(const Call&) const = default;

    std::string file;
    std::string function;
    uint64_t line = 1;
  };
  using Calls = std::vector<Call>;  // Outermost first.

  static Call Torch(const std::string& file, const std::string& function) {
    return {"/env/site-packages/torch/" + file, function};
  }
  static Calls At(uint64_t line, const Calls& within = {}) {
    Calls calls = {{"/job/train.py", "<module>", line}};
    calls.insert(calls.end(), within.begin(), within.end());
    return calls;
  }
  static Calls InModel(uint64_t line, uint64_t layer) {
    return At(line, {Torch("nn/modules/module.py", "Module._call_impl"),
                     {"/job/net.py", "Net.forward", layer}});
  }
  static Calls Moving(uint64_t line) {
    return At(line, {Torch("nn/modules/module.py", "Module._apply")});
  }
  static Calls InAdam(uint64_t line, const std::string& function) {
    return At(line, {Torch("optim/adam.py", function)});
  }

  explicit ScriptedGpu(uint64_t capacity, uint64_t address_limit = 0)
      : capacity_(capacity), job_(run_.Start(kPid)) {
    job_.Write(format::Python{.version = 0x030800f0, .supported = 1});
    job_.Write(format::Limits{.address_space = address_limit});
    job_.Write(format::Module{1, "/env/site-packages/torch/lib/libc10_cuda.so"});
    job_.Write(format::GpuDevice{1, {"0123456789abcdef"}, capacity, 1});
    job_.Write(format::Acquire{
        job_.Call("cuDevicePrimaryCtxRetain", format::kContext), StackOf(At(1)), {1}, OnCard()});
  }

  ScriptedRun& run() { return run_; }
  Script& job() { return job_; }

  // `operation` stands for its native frames.
  uint64_t StackOf(const Calls& calls, uint8_t operation = 1, uint64_t thread_start = 0) {
    const auto [entry, added] = stacks_.try_emplace({calls, operation, thread_start});
    if (!added) return entry->second;
    std::string frames;
    for (const Call& call : calls) {
      const auto [code, first] = codes_.try_emplace(call, next_id_ + 1);
      if (first) job_.Write(format::Code{++next_id_, call.file, call.function, call.line});
      std::array<char, format::kMaxVarintSize> coded = {};
      frames.append(coded.data(), format::PutVarint(coded.data(), code->second)) += '\0';
    }
    const uint64_t python = calls.empty() ? 0 : ++next_id_;
    if (python != 0) job_.Write(format::Frames{python, 0, 1, {frames}});
    const std::string native = {1, static_cast<char>(operation)};
    job_.Write(format::Frames{++next_id_, 0, 0, {native}});
    job_.Write(format::Stack{next_id_ + 1, python, next_id_, thread_start});
    return entry->second = ++next_id_;
  }

  uint64_t Segment(uint64_t stack, uint64_t size) {
    const uint64_t address = std::exchange(next_address_, next_address_ + size + 64 * kGpuMiB);
    job_.Write(format::Acquire{
        job_.Call("cuMemAlloc", format::kGpuMemory), stack, {address}, OnCard(), size});
    reserved_ += sizes_[address] = size;
    return address;
  }
  void Place(uint64_t stack, uint64_t address, uint64_t size) {
    job_.Write(format::Thread{thread_});
    job_.Write(format::Acquire{
        job_.Call("torch.cuda.allocate", format::kTensor), stack, {address}, OnCard(), size});
  }
  void Vacate(uint64_t address) {
    job_.Write(format::Release{job_.Call("torch.cuda.free", format::kTensor), {address}});
  }

  uint64_t Tensor(uint64_t stack, uint64_t size) {
    const uint64_t address = Segment(stack, size);
    Place(stack, address, size);
    return address;
  }
  uint64_t Tensor(const Calls& calls, uint64_t size) { return Tensor(StackOf(calls), size); }
  void Free(uint64_t address) {
    Vacate(address);
    job_.Write(format::Release{job_.Call("cuMemFree", format::kGpuMemory), {address}});
    reserved_ -= sizes_[address];
  }
  void Free(std::vector<uint64_t>& tensors) {
    for (const uint64_t tensor : std::exchange(tensors, {})) Free(tensor);
  }

  // `work` is given the stack of an operation on the autograd thread.
  void Backward(uint64_t line, auto work) {
    const uint64_t caller = StackOf(At(line, {Torch("autograd/__init__.py", "backward")}));
    const uint64_t first = Tensor(caller, 512);
    job_.Write(format::Thread{thread_ = kPid + 1});
    work([&](uint8_t operation) { return StackOf({}, operation, caller); });
    job_.Write(format::Thread{thread_ = kPid});
    Free(first);
  }

  bool Fits(uint64_t size) const { return reserved_ + hidden_ + size <= capacity_; }
  void Hide(uint64_t bytes) { hidden_ += bytes; }

  void Refuse(const std::string& call, std::string_view resource, uint64_t stack, uint64_t size) {
    job_.Write(format::GpuSpace{1, capacity_, capacity_ - reserved_ - hidden_});
    job_.Write(format::Refuse{
        .call = job_.Call(call, resource), .stack = stack, .error = 2, .size = size, .device = 1});
  }

  // The driver is asked twice, and then PyTorch gives up.
  void Fail(const Calls& calls, uint64_t size, std::optional<ModelOutline> outline = {}) {
    for (int i = 0; i < 2; ++i) Refuse("cuMemAlloc", format::kGpuMemory, StackOf(calls), size);
    Refuse("torch.cuda.allocate", format::kTensor, StackOf(calls), size);
    if (outline)
      Survey{.outline = *outline}.Write(kPid, 0,
                                        [&](const auto& record) { run_.Monitor().Write(record); });
    job_.Exit(1);
  }

  // They point into this.
  const Report& Judge(Subject subject = Subject::kEverything) {
    ledger_ = run_.Replay();
    StackNames names(ledger_.stacks);
    return report_ = BuildReport(ledger_, names, subject, false);
  }

  static uint64_t OnCard() { return format::GpuTraits{.device = 1}.Packed(); }

 private:
  static constexpr uint32_t kPid = 10;

  uint64_t capacity_;
  ScriptedRun run_;
  Script& job_;
  uint64_t thread_ = kPid;
  uint64_t next_id_ = 1;
  uint64_t next_address_ = uint64_t{1} << 40;
  uint64_t reserved_ = 0;
  uint64_t hidden_ = 0;
  std::map<Call, uint64_t> codes_;
  std::map<std::tuple<Calls, uint8_t, uint64_t>, uint64_t> stacks_;
  std::map<uint64_t, uint64_t> sizes_;
  Ledger ledger_;
  Report report_;
};

}  // namespace gputrace
