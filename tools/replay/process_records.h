// What each record that a process writes does to the tables. A type with no Apply does nothing.
#pragma once

#include "tools/read/merge.h"
#include "tools/replay/addresses.h"
#include "tools/replay/any_of.h"
#include "tools/replay/host_replay.h"

namespace gputrace {

class ProcessRecords {
 public:
  // The file at `at` must have an image.
  ProcessRecords(HostReplay& host, const RecordPlace& at)
      : host_(host), at_(at), writer_(host.WriterOf(at.file)), image_(*writer_.image) {}

  void Apply(const AnyOf<format::Call, format::Module, format::Code, format::Frames, format::Stack,
                         format::Python, format::Export> auto& record) {
    image_.definitions().Add(record);
  }

  // Resources.

  void Apply(const format::Acquire& record) {
    image_.Acquire(at_.tid, record);
    ChargeNccl(record);
  }

  void Apply(const format::Release& record) {
    image_.Release(at_.tid, record);
    ChargeNccl(record);
  }

  void Apply(const format::Shm& record) {
    image_.Observe(at_.tid, record);
    if (record.name.text.starts_with("/dev/shm/nccl-")) image_.nccl().log().made_segments = true;
    ChargeNccl(record);
  }

  void Apply(const format::Refuse& record) { image_.Refuse(at_.tid, record); }
  void Apply(const format::Recover& record) { image_.Recover(at_.tid, record); }
  void Apply(const format::Inherit& record) { image_.fds().Inherit(record); }
  void Apply(const AnyOf<format::ShmSpace, format::Usage> auto& record) { image_.Observe(record); }

  void Apply(const format::InheritMapping& record) {
    if (record.start % kLeastPageSize != 0 || record.start + record.size <= record.start) return;
    AddressSpace& space = image_.address_space();
    space.Unmap(0, {.key = {record.start}, .size = record.size});
    space.Inherit({{record.start,
                    {.end = record.start + record.size,
                     .traits = record.traits,
                     .name = std::string(record.name),
                     .segment = {record.device, record.inode}}}});
  }

  void Apply(const format::ShmRename& record) {
    ++Call(record.call).others;
    host_.segments().Rename(id(), record);
  }

  void Apply(const format::Bind& record) {
    ++Call(record.call).others;
    host_.sockets()[std::string(record.name.text)] = {id(), host_.now()};
  }

  void Apply(const format::Passed& record) {
    ++Call(record.call).others;
    if (record.error != 0) ++Call(record.call).failures;
  }

  void Apply(const AnyOf<format::GpuDevice, format::GpuSpace, format::GpuPool> auto& record) {
    image_.gpu().Observe(record);
  }

  void Apply(const AnyOf<format::HeapSampler, format::HeapLevel, format::HeapKept> auto& record) {
    image_.heap().Observe(record);
  }

  void Apply(const format::NcclRecord auto& record) {
    if (record.kType == format::NcclOperation::kType) process().last_gpu_work = host_.now();
    image_.nccl().Add(at_, host_.clock(), record);
  }

  void Apply(const format::DiskFile& record) {
    host_.disks().Observe({id(), image_.definitions().Stack(record.stack)}, record);
  }

  void Apply(const format::DiskFull& record) {
    if (const auto scene = image_.Refuse(at_.tid, record)) host_.disks().Describe(scene);
  }

  // The life of the process.

  void Apply(const format::Process& record) { family().Describe(id(), record); }
  void Apply(const format::Fork& record) { host_.Fork(at_.file, record.number); }
  void Apply(const format::Teardown&) { image_.TearDown(); }
  void Apply(const format::NoMonitor& record) { writer_.place->monitoring.absence = record.reason; }

  void Apply(const format::Variable& record) {
    process().changed_variables[std::string(record.name)].push_back(
        {host_.now(), std::string(record.value)});
  }

  void Apply(const format::Limits& record) {
    if (process().first_limits.fds == 0) process().first_limits = record;
    process().limits = record;
  }

  void Apply(const format::Spawn& record) {
    ++Call(record.call).others;
    family().Spawned({id(), image_.definitions().Stack(record.stack)}, record);
  }

  void Apply(const format::Exec& record) {
    ++(record.error == 0 ? Call(record.call).others : Call(record.call).failures);
    family().Exec(id(), record);
  }

  void Apply(const format::Exit& record) {
    ++Call(record.call).others;
    process().ending = {Ending::How::kExited, static_cast<int>(record.status), host_.now()};
  }

  void Apply(const format::Fatal& record) {
    ++Call(record.call).others;
    // A handler for the first raises it again, and its own frames say nothing.
    const auto signal = static_cast<int>(record.signal);
    std::optional<Crash>& crash = process().crash;
    if (!crash || crash->signal != signal || host_.now() - crash->time > kSecond)
      crash = {host_.now(), signal, image_.definitions().Stack(record.stack)};
  }

  void Apply(const format::Ended& record) {
    ++Call(record.call).others;
    host_.FinishIfDone(family().Ended(record));
  }

  void Apply(const format::Attach& record) {
    process().attach = record;
    process().began_mid_life = record.way != format::AttachWay::kFollowed;
  }

  void Apply(const format::Disarm&) {
    if (process().ending.traced_on()) process().ending.how = Ending::How::kDisarmed;
  }

 private:
  ProcessId id() const { return *writer_.process; }
  Process& process() const { return host_.ledger().processes[id()]; }
  Family& family() const { return writer_.place->family; }
  CallInfo& Call(uint64_t call) const { return image_.definitions().Call(call); }

  void ChargeNccl(const auto& record) {
    if (image_.uses_nccl()) image_.nccl().Observe(record);
  }

  HostReplay& host_;
  const RecordPlace& at_;
  HostReplay::Writer& writer_;
  Image& image_;
};

}  // namespace gputrace
