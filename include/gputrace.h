/* Tells gputrace how far a program has got. For C89 and later, and C++. There is nothing to link,
 * and the calls do nothing unless the process is being traced.
 *
 *   gputrace_mark("epoch 3");
 *   uint64_t eval = gputrace_scope_begin("eval");
 *   gputrace_scope_end(eval);
 *
 * Names are copied, and cut at 100 bytes. The calls keep errno, and are safe in any thread, in a
 * signal handler and after a fork.
 */
#ifndef GPUTRACE_H
#define GPUTRACE_H

#include <errno.h>
#include <stddef.h>
#include <stdint.h>

/* While a process is traced, confstr() answers to this name with the address of
 * gputrace_annotate(), in decimal. Otherwise libc refuses it, without a system call. Unlike a weak
 * symbol, that also works in a program that is not PIE, and once `gputrace attach` has come. */
#define GPUTRACE_CONFSTR_NAME 0x67707574

/* The actions of gputrace_annotate(). */
#define GPUTRACE_MARK 1
#define GPUTRACE_BEGIN 2
#define GPUTRACE_BEGIN_SUSPENDING 3 /* The thread may do other work meanwhile. */
#define GPUTRACE_END 4
#define GPUTRACE_END_RAISED 5 /* By an exception. */

#ifdef __cplusplus
extern "C" {
#endif

/* A mark or a beginning takes `name`, and an end the `scope` that its beginning returned. The
 * result is 0 if nothing was recorded. */
/* NOLINTBEGIN(modernize-*,readability-identifier-naming) */
typedef uint64_t gputrace_annotate_function(int action, const char* name, uint64_t scope);

#if defined(__linux__) && defined(__GNUC__)

#define GPUTRACE_INLINE static __inline__ __attribute__((unused))

/* <unistd.h> hides it from strict ISO C. */
size_t gputrace_confstr(int name, char* buffer, size_t size) __asm__("confstr");

GPUTRACE_INLINE uint64_t gputrace_call(int action, const char* name, uint64_t scope) {
  static uintptr_t found;
  uintptr_t address = __atomic_load_n(&found, __ATOMIC_RELAXED);
  if (!address) {
    char digits[24];
    const int saved_errno = errno;
    const size_t size = gputrace_confstr(GPUTRACE_CONFSTR_NAME, digits, sizeof digits);
    size_t i = 0;
    errno = saved_errno;
    if (size == 0 || size > sizeof digits) return 0;
    for (; i + 1 < size; ++i) address = address * 10 + (digits[i] & 15U);
    __atomic_store_n(&found, address, __ATOMIC_RELAXED);
  }
#ifdef __cplusplus
  return reinterpret_cast<gputrace_annotate_function*>(address)(action, name, scope);
#else
  return ((gputrace_annotate_function*)address)(action, name, scope);
#endif
}

#else

#define GPUTRACE_INLINE static inline
#define gputrace_call(action, name, scope) ((void)(action), (void)(name), (void)(scope), 0)

#endif

GPUTRACE_INLINE void gputrace_mark(const char* name) {
  (void)gputrace_call(GPUTRACE_MARK, name, 0);
}

GPUTRACE_INLINE uint64_t gputrace_scope_begin(const char* name) {
  return gputrace_call(GPUTRACE_BEGIN, name, 0);
}

GPUTRACE_INLINE void gputrace_scope_end(uint64_t scope) {
  if (scope) (void)gputrace_call(GPUTRACE_END, "", scope);
}
/* NOLINTEND(modernize-*,readability-identifier-naming) */

#ifdef __cplusplus
}

#if __cplusplus >= 201103L
namespace gputrace {

/* A scope that ends with its block. */
class Scope {
 public:
  explicit Scope(const char* name) : scope_(gputrace_scope_begin(name)) {}
  ~Scope() { gputrace_scope_end(scope_); }
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

 private:
  uint64_t scope_;
};

} /* namespace gputrace */
#endif
#endif

#endif
