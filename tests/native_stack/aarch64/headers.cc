// Through this, scripts/lint checks the library's headers for Arm on any machine.
#include "interpose/arch/context_mark.h"
#include "interpose/arch/registers.h"
