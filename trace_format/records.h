// Every record type.
#pragma once

#include "trace_format/records/attachments.h"
#include "trace_format/records/cards.h"
#include "trace_format/records/disks.h"
#include "trace_format/records/folded.h"
#include "trace_format/records/heap.h"
#include "trace_format/records/host.h"
#include "trace_format/records/looks.h"
#include "trace_format/records/marks.h"
#include "trace_format/records/monitor.h"
#include "trace_format/records/nccl.h"
#include "trace_format/records/processes.h"
#include "trace_format/records/resources.h"
#include "trace_format/records/stalls.h"
#include "trace_format/records/surroundings.h"

namespace gputrace::format {

using AllRecords = decltype(std::tuple_cat(  //
    ResourceRecords(),                       //
    NcclRecords(),                           //
    HeapRecords(),                           //
    MarkRecords(),                           //
    ProcessRecords(),                        //
    DiskRecords(),                           //
    StallRecords(),                          //
    AttachmentRecords(),                     //
    SurroundingRecords(),                    //
    MonitorRecords(),                        //
    HostRecords(),                           //
    LookRecords(),                           //
    GpuRecords(),                            //
    FoldedRecords()));

}  // namespace gputrace::format
