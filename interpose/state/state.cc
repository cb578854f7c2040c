#include "interpose/state/attach.h"
#include "interpose/state/image.h"
#include "interpose/state/thread.h"

namespace gputrace::interpose {

constinit thread_local ThreadState thread_state;

std::atomic<ImageStage> image_stage;
uint32_t image_generation;
std::atomic<uint32_t> last_call_id;
std::atomic<uint32_t> last_stack_id;

bool attachable;
std::atomic<AttachState> attach_state;
format::Mailbox* mailbox;
constinit Path attach_order;

}  // namespace gputrace::interpose
