// A trace written call by call, as the library and the monitor would write it.
#pragma once

#include <cerrno>
#include <cstdlib>
#include <deque>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "tools/ledger/stack_source.h"
#include "tools/monitor/trace_writer.h"
#include "tools/replay/replayer.h"

namespace gputrace {

inline constexpr uint64_t kShmDevice = 25;

// One file. Its stacks have one frame each, whose address stands for a line of train.py.
class Script {
 public:
  Script(const std::filesystem::path& folder, const format::FileHeader& header, uint64_t& now)
      : header_(header), writer_(folder, header), now_(now) {}

  const format::FileHeader& header() const { return header_; }
  void Write(const auto& record) { writer_.Write(now_ += kStep, record); }
  void WriteAtOnce(const auto& record) { writer_.Write(now_, record); }
  void Flush() { writer_.Flush(); }

  uint64_t Call(const std::string& function, std::string_view resource = {}) {
    const auto [entry, added] = calls_.try_emplace(function, calls_.size() + 1);
    if (added) Write(format::Call{entry->second, function, resource});
    return entry->second;
  }

  uint64_t Line(uint8_t line) {
    const auto [entry, added] = stacks_.try_emplace(line, stacks_.size() + 1);
    if (added) {
      const std::string frame = {0, static_cast<char>(line)};
      Write(format::Frames{.id = entry->second, .frames = {frame}});
      Write(format::Stack{.id = entry->second, .native = entry->second});
    }
    return entry->second;
  }

  void Open(uint64_t fd, uint8_t line, std::string_view name = "data") {
    Write(format::Acquire{.call = Call("open", format::kFd),
                          .stack = Line(line),
                          .key = {fd},
                          .traits = static_cast<uint64_t>(format::FdType::kFile),
                          .name = {name}});
  }

  void FailToOpen(uint8_t line) {
    Write(format::Refuse{Call("open", format::kFd), Line(line), EMFILE});
  }

  void Dup(uint64_t from, uint64_t to, uint8_t line) {
    Write(format::Acquire{.call = Call("dup2", format::kFd),
                          .stack = Line(line),
                          .key = {to},
                          .traits = static_cast<uint64_t>(format::FdType::kDuplicate),
                          .source = from + 1});
  }

  void Close(uint64_t fd) { Write(format::Release{Call("close", format::kFd), {fd}}); }

  void Map(uint64_t start, uint64_t size, uint8_t line, uint64_t inode = 0) {
    Write(format::Acquire{.call = Call("mmap", format::kMapping),
                          .stack = Line(line),
                          .key = {start},
                          .traits = inode == 0 ? format::kMappingAnonymous : format::kMappingShared,
                          .size = size,
                          .device = inode == 0 ? 0 : kShmDevice,
                          .inode = inode});
  }

  void Unmap(uint64_t start, uint64_t size, const std::string& function = "munmap") {
    Write(format::Release{Call(function, format::kMapping), {start}, size});
  }

  void CreateSegment(uint64_t fd, uint64_t inode, uint64_t size, uint8_t line) {
    const uint64_t call = Call("shm_open", format::kFd);
    const std::string name = NameOf(inode);
    Write(format::Shm{
        call, Line(line), format::ShmAction::kCreated, kShmDevice, inode, size, size, 1, {name}});
    Write(format::Acquire{call, Line(line), {fd}, 1, 0, {name}, 0, kShmDevice, inode});
  }

  void Unlink(uint64_t inode, uint64_t size) {
    Write(format::Shm{Call("shm_unlink", format::kShm),
                      0,
                      format::ShmAction::kUnlinked,
                      kShmDevice,
                      inode,
                      size,
                      size,
                      1,
                      {NameOf(inode)}});
  }

  void ReceiveSegment(uint64_t fd, uint64_t inode, uint8_t line) {
    Write(format::Acquire{
        Call("recvmsg", format::kFd), Line(line), {fd}, 1, 0, {}, 0, kShmDevice, inode});
  }

  void Exit(uint64_t status = 0) { Write(format::Exit{Call("exit"), status}); }

 private:
  static constexpr uint64_t kStep = 1000;
  static std::string NameOf(uint64_t inode) { return "/dev/shm/s" + std::to_string(inode); }

  format::FileHeader header_;
  TraceWriter writer_;
  uint64_t& now_;
  std::map<std::string, uint64_t> calls_;
  std::map<uint8_t, uint64_t> stacks_;
};

// Processes get their ids in the order in which they are started here.
class ScriptedRun {
 public:
  ScriptedRun() {
    std::string pattern = std::filesystem::temp_directory_path() / "gputrace-test-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) std::abort();
    folder_ = pattern;
  }
  ScriptedRun(const ScriptedRun&) = delete;
  ScriptedRun& operator=(const ScriptedRun&) = delete;
  ~ScriptedRun() { std::filesystem::remove_all(folder_); }

  Script& Start(format::FileHeader header) {
    header.start_time = header.wall_time = ++now_;
    return scripts_.emplace_back(folder_, header, now_);
  }
  Script& Start(uint32_t pid, uint32_t parent = 0) {
    return Start({.pid = pid, .parent_pid = parent});
  }
  Script& Monitor() { return Start({.writer = format::Writer::kMonitor, .pid = 2}); }

  // The parent may go on before its child starts.
  format::FileHeader Fork(Script& parent, uint32_t pid) {
    parent.Write(format::Fork{++forks_});
    return {.pid = pid,
            .parent_pid = parent.header().pid,
            .fork_start_time = parent.header().start_time,
            .fork_pid = parent.header().pid,
            .fork_number = forks_};
  }

  void Wait(Time time) { now_ += time; }
  Time now() const { return static_cast<Time>(now_); }

  Trace Open() {
    for (Script& script : scripts_) script.Flush();
    return OpenTrace({folder_}).value();
  }
  Ledger Replay() { return gputrace::Replay(Open(), {.with_items = true}); }

  const std::filesystem::path& folder() const { return folder_; }

 private:
  std::filesystem::path folder_;
  uint64_t now_ = kSecond;
  uint32_t forks_ = 0;
  std::deque<Script> scripts_;
};

inline uint32_t LineOf(const Ledger& ledger, StackId stack) {
  return static_cast<uint32_t>(ledger.stacks.native_frames[ledger.stacks.stacks[stack].native].at);
}

// Every stack is the user's own line.
class ScriptedStacks : public StackSource {
 public:
  explicit ScriptedStacks(const Ledger& ledger) : ledger_(ledger) {}

  const Origin& OriginOf(StackId stack) override {
    const Origin own = {.site = {"train.py", LineOf(ledger_, stack), "main", Site::Via::kOwnCode},
                        .owner = std::string(kUserOwner),
                        .direct = true};
    return origins_.try_emplace(stack, stack != 0 ? own : Origin{}).first->second;
  }

  std::vector<Frame> FramesOf(StackId stack) override {
    return {{Frame::Kind::kPython, "main", "train.py", LineOf(ledger_, stack)}};
  }

 private:
  const Ledger& ledger_;
  std::map<StackId, Origin> origins_;
};

}  // namespace gputrace
