#include "tests/simulator/nccl/communicator.h"

#include <sys/random.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <thread>
#include <utility>

#include "tests/simulator/node/kernel.h"

namespace gpusim {
namespace {

constexpr useconds_t kPoll = 1000;
constexpr int kPollsForAnFd = 1000;
// Further ahead than any count of messages that a stream waits for.
constexpr uint32_t kFarAhead = 1 << 30;

size_t MeetingBytes(size_t ranks) {
  return sizeof(Meeting) + ranks * sizeof(Seat) + ranks * ranks * kMailSlots * sizeof(Message);
}

// Blocks until all ranks of `comm` have called this, or `waiter` is aborted.
ncclResult_t Meet(const ncclComm& comm, const ncclComm& waiter) {
  const uint64_t goal = RoundUp(++comm.meeting->host_arrivals, comm.size);
  while (comm.meeting->host_arrivals < goal) {
    if (waiter.aborted) return Fail(ncclInternalError, "aborted");
    usleep(kPoll);
  }
  return ncclSuccess;
}

// Through libc, unlike the meeting file: the real library's segments count against the job too.
ncclResult_t MakeSegment(ncclComm& comm) {
  comm.shm_bytes = comm.size > 1 ? NumberSetting("GPUSIM_NCCL_SHM", 4 * kMiB) : 0;
  if (comm.shm_bytes == 0) return ncclSuccess;
  char path[] = "/dev/shm/nccl-XXXXXX";
  const int fd = mkstemp(path);
  void* segment = MAP_FAILED;
  if (fd >= 0 && fallocate(fd, 0, 0, comm.shm_bytes) == 0) {
    segment = mmap(nullptr, comm.shm_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
  }
  const std::string reason = strerror(errno);
  if (fd >= 0) {
    unlink(path);
    close(fd);
  }
  if (segment == MAP_FAILED) return Fail(ncclSystemError, path + (": " + reason));
  comm.shm = segment;
  return ncclSuccess;
}

// Another rank's thread may have the last fd for a moment, and would wait for this one for ever.
Meeting* MapMeeting(const std::string& path, size_t ranks) {
  for (int polls = 0;; ++polls) {
    const File file(path, O_RDWR | O_CREAT);
    if (file.fd() != -EMFILE || polls == kPollsForAnFd)
      return static_cast<Meeting*>(file.Map(MeetingBytes(ranks)));
    usleep(kPoll);
  }
}

ncclResult_t Join(ncclComm& comm) {
  GPUSIM_TRY_CUDA(UseDevice(comm.device));
  const std::string path =
      std::string(Setting("GPUSIM_NCCL_FABRIC", StateFolder())) + "/nccl-" + comm.name;
  comm.meeting = MapMeeting(path, comm.size);
  if (!comm.meeting) return Fail(ncclSystemError, "cannot map " + path);
  CUuuid& gpu = comm.SeatOf(comm.rank).gpu;
  GPUSIM_TRY_CUDA(Driver().cuDeviceGetUuid(&gpu, comm.device));
  GPUSIM_TRY(Meet(comm, comm));
  Unlink(path);
  for (int peer = 0; peer < comm.size; ++peer) {
    if (peer != comm.rank && memcmp(&comm.SeatOf(peer).gpu, &gpu, sizeof gpu) == 0) {
      return Fail(ncclInvalidUsage, "Duplicate GPU detected: ranks " + std::to_string(comm.rank) +
                                        " and " + std::to_string(peer));
    }
  }
  GPUSIM_TRY_CUDA(Driver().cuStreamCreate(&comm.stream, CU_STREAM_NON_BLOCKING));
  GPUSIM_TRY_CUDA(Driver().cuEventCreate(&comm.last_operation, CU_EVENT_DISABLE_TIMING));
  GPUSIM_TRY(AllocateBuffer(&comm.buffer, NumberSetting("GPUSIM_NCCL_MEMORY", 64 * kMiB)));
  comm.socket = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (comm.socket < 0) return Fail(ncclSystemError, std::string("socket: ") + strerror(errno));
  return MakeSegment(comm);
}

ncclResult_t Await(const ncclComm& comm) {
  while (comm.state == ncclInProgress) usleep(kPoll);
  return comm.state;
}

void FreeResources(ncclComm& comm) {
  FreeBuffer(std::exchange(comm.buffer, nullptr));
  if (comm.stream) Driver().cuStreamDestroy(std::exchange(comm.stream, nullptr));
  if (comm.last_operation) Driver().cuEventDestroy(std::exchange(comm.last_operation, nullptr));
  if (comm.socket >= 0) close(std::exchange(comm.socket, -1));
  if (comm.shm) munmap(std::exchange(comm.shm, nullptr), comm.shm_bytes);
}

std::shared_ptr<ncclComm> NewCommunicator(int device, const ncclConfig_t* config, bool blocking) {
  auto comm = std::make_shared<ncclComm>();
  comm->device = device;
  if (config && config->blocking != NCCL_CONFIG_UNDEF_INT) blocking = config->blocking;
  comm->blocking = blocking;
  return comm;
}

// `set_up` runs on a thread of its own, so its allocations have none of the caller's frames. The
// handle of a `parent`'s child appears only once it is set up, and till then the parent is busy. It
// is also the parent that blocks or not, and that tells of a failure.
ncclResult_t Start(const std::shared_ptr<ncclComm>& comm, ncclComm_t* out, const Step& set_up,
                   const std::shared_ptr<ncclComm>& parent = nullptr) {
  if (out) {
    comm->self = comm;
    *out = parent ? nullptr : comm.get();
  }
  if (parent) ++parent->children_in_progress;
  const auto run = [comm, set_up, out, parent] {
    const ncclResult_t result = set_up();
    if (result != ncclSuccess) FreeResources(*comm);
    const bool unwaited = parent && !parent->blocking;
    if (unwaited) comm->state = result;
    if (parent && out && (result == ncclSuccess || unwaited))
      std::atomic_ref<ncclComm_t>(*out).store(comm.get());
    if (unwaited && result != ncclSuccess) parent->state = result;
    if (parent) --parent->children_in_progress;
    if (!unwaited) comm->state = result;
  };
  const ncclResult_t status = Submit(
      [run] {
        std::thread(run).detach();
        return ncclSuccess;
      },
      [comm, out, parent] {
        if (!(parent ? parent : comm)->blocking) return ncclInProgress;
        if (Await(*comm) != ncclSuccess && out && !comm->aborted) {
          *out = nullptr;
          comm->self.reset();
        }
        return comm->state.load();
      });
  // Unlike an init by id, or the end of a group, a split does not say that it is in progress.
  return parent && status == ncclInProgress ? ncclSuccess : status;
}

ncclResult_t InitRank(ncclComm_t* out, int size, const ncclUniqueId& id, int rank,
                      const ncclConfig_t* config) {
  if (!out || rank < 0 || rank >= size) return Fail(ncclInvalidArgument, "invalid rank");
  if (size > kMaxRanks) Die("more than %d ranks", kMaxRanks);
  int device;
  GPUSIM_TRY_CUDA(EnsureContext());
  GPUSIM_TRY_CUDA(CurrentDevice(&device));
  const auto comm = NewCommunicator(device, config, true);
  const std::string_view bytes(id.internal, sizeof id.internal);
  comm->name = std::to_string(std::hash<std::string_view>()(bytes));
  comm->size = size;
  comm->rank = rank;
  return Start(comm, out, [comm] { return Join(*comm); });
}

ncclResult_t Split(const ncclComm& parent, int colour, int key, ncclComm& child) {
  parent.SeatOf(parent.rank).split_colour = colour;
  parent.SeatOf(parent.rank).split_key = key;
  GPUSIM_TRY(Meet(parent, child));
  for (int peer = 0; peer < parent.size; ++peer) {
    const Seat& seat = parent.SeatOf(peer);
    if (seat.split_colour != colour) continue;
    ++child.size;
    child.rank += std::pair(seat.split_key, peer) < std::pair(key, parent.rank);
  }
  // The next split overwrites the seats.
  GPUSIM_TRY(Meet(parent, child));
  return colour == NCCL_SPLIT_NOCOLOR ? ncclSuccess : Join(child);
}

ncclResult_t End(ncclComm_t handle) {
  const auto comm = std::move(handle->self);
  FreeResources(*comm);
  return ncclSuccess;
}

ncclResult_t Drain(const ncclComm& comm) {
  if (Await(comm) != ncclSuccess) return ncclSuccess;
  return FromCuda(Driver().cuEventSynchronize(comm.last_operation));
}

ncclResult_t Answer(ncclComm_t comm, int ncclComm::* field, int* out) {
  if (!comm || !out) return ncclInvalidArgument;
  *out = comm->*field;
  return ncclSuccess;
}

ncclResult_t NewId(ncclUniqueId* id) {
  return getrandom(id, sizeof *id, 0) == sizeof *id ? ncclSuccess : ncclSystemError;
}

}  // namespace

extern "C" {

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  GPUSIM_ENTER_NCCL();
  return NewId(id);
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  GPUSIM_ENTER_NCCL();
  return InitRank(comm, size, id, rank, nullptr);
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank,
                                    ncclConfig_t* config) {
  GPUSIM_ENTER_NCCL();
  return InitRank(comm, size, id, rank, config);
}

ncclResult_t ncclCommInitRankScalable(ncclComm_t* comm, int size, int rank, int, ncclUniqueId* ids,
                                      ncclConfig_t* config) {
  GPUSIM_ENTER_NCCL();
  return InitRank(comm, size, ids[0], rank, config);
}

ncclResult_t ncclCommInitAll(ncclComm_t* comms, int count, const int* devices) {
  GPUSIM_ENTER_NCCL();
  ncclUniqueId id;
  int previous;
  GPUSIM_TRY(NewId(&id));
  GPUSIM_TRY_CUDA(CurrentDevice(&previous));
  // A rank that could not start would leave the others waiting.
  for (int rank = 0; rank < count; ++rank)
    GPUSIM_TRY_CUDA(UseDevice(devices ? devices[rank] : rank));
  GPUSIM_TRY(ncclGroupStart());
  for (int rank = 0; rank < count; ++rank) {
    UseDevice(devices ? devices[rank] : rank);
    InitRank(&comms[rank], count, id, rank, nullptr);
  }
  UseDevice(previous);
  return ncclGroupEnd();
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int colour, int key, ncclComm_t* out,
                           ncclConfig_t* config) {
  GPUSIM_ENTER_NCCL();
  if (!parent || !out) return ncclInvalidArgument;
  GPUSIM_TRY(Await(*parent));
  const auto child = NewCommunicator(parent->device, config, parent->blocking);
  child->name =
      parent->name + "." + std::to_string(++parent->children) + "-" + std::to_string(colour);
  *out = nullptr;
  const bool member = colour != NCCL_SPLIT_NOCOLOR;
  return Start(
      child, member ? out : nullptr,
      [=, held = parent->self] { return Split(*held, colour, key, *child); }, parent->self);
}

ncclResult_t ncclCommShrink(ncclComm_t parent, int* excluded, int count, ncclComm_t* out,
                            ncclConfig_t* config, int) {
  GPUSIM_ENTER_NCCL();
  if (!parent || !out || count < 1) return ncclInvalidArgument;
  const auto child = NewCommunicator(parent->device, config, parent->blocking);
  child->name = parent->name;
  child->size = parent->size - count;
  child->rank = parent->rank;
  for (int rank = 0; rank < parent->size; ++rank) {
    if (std::count(excluded, excluded + count, rank) == 0) continue;
    if (rank == parent->rank) return Fail(ncclInvalidArgument, "this rank is excluded");
    child->rank -= rank < parent->rank;
    child->name += "~" + std::to_string(rank);
  }
  return Start(child, out, [child] { return Join(*child); }, parent->self);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  GPUSIM_ENTER_NCCL();
  return comm && comm->blocking ? Drain(*comm) : ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  GPUSIM_ENTER_NCCL();
  if (!comm) return ncclSuccess;
  GPUSIM_TRY(Drain(*comm));
  return End(comm);
}

// Ends this rank's waits. The other ranks go on waiting.
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  GPUSIM_ENTER_NCCL();
  if (!comm) return ncclSuccess;
  comm->aborted = true;
  if (Await(*comm) == ncclSuccess) {
    Seat& seat = comm->SeatOf(comm->rank);
    seat.released = 1;
    for (auto& count : seat.sends_from) count += kFarAhead;
    for (auto& count : seat.receives_at) count += kFarAhead;
  }
  return End(comm);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  if (!comm || !error) return ncclInvalidArgument;
  const int injected = InjectedError(__func__);
  *error = injected                                            ? ncclResult_t(injected)
           : !comm->blocking && comm->children_in_progress > 0 ? ncclInProgress
                                                               : comm->state.load();
  return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  return Answer(comm, &ncclComm::size, count);
}

ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  return Answer(comm, &ncclComm::rank, rank);
}

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  return Answer(comm, &ncclComm::device, device);
}

}  // extern "C"
}  // namespace gpusim

ncclComm::~ncclComm() {
  if (meeting) gpusim::Kernel(SYS_munmap, meeting, gpusim::MeetingBytes(size));
}

gpusim::Seat& ncclComm::SeatOf(int peer) const {
  return reinterpret_cast<gpusim::Seat*>(meeting + 1)[peer];
}

gpusim::Message& ncclComm::Mail(int from, int to, uint32_t number) const {
  auto* messages = reinterpret_cast<gpusim::Message*>(&SeatOf(size));
  return messages[(from * size + to) * gpusim::kMailSlots + number % gpusim::kMailSlots];
}
