// Evaluates the output of print_python_layout against an interpreter's headers.
#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <internal/pycore_pystate.h>
#include <stddef.h>
#include <structmember.h>

#if PY_MINOR_VERSION >= 9
#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#endif
#if PY_MINOR_VERSION >= 11
#include <internal/pycore_dict.h>
#include <internal/pycore_frame.h>
#include <internal/pycore_object.h>
#endif
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe_structs.h>
#endif

#define STATE_BITS(field, ones)                \
  ({                                           \
    PyASCIIObject str = {.state.field = ones}; \
    uint32_t bits;                             \
    memcpy(&bits, &str.state, sizeof bits);    \
    bits;                                      \
  })

#define EXPECT(expression, table) printf("%s\t%zu\t%d\n", #expression, (size_t)(expression), table)

int main(void) {
#if __has_include("expectations.inc")
#include "expectations.inc"
#endif
}
