// What the whole library knows of this process image. startup/ decides most of it.
#pragma once

#include <atomic>
#include <cstdint>

namespace gputrace::interpose {

enum class ImageStage { kCold, kStarting, kStarted, kOff };
extern std::atomic<ImageStage> image_stage;

// Differs from the parent's in a forked child, whose file must define everything anew.
extern uint32_t image_generation;

// Ids of calls, and of code, frames and stacks. The former are few and stay one byte long.
extern std::atomic<uint32_t> last_call_id;
extern std::atomic<uint32_t> last_stack_id;

}  // namespace gputrace::interpose
