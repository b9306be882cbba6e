/* cltune's C runtime; see cltune.h. It has a part for each job, and cltune joins them here as it writes this file. */
#define INTERNAL static

#include "runtime/bytes.c"

#include "platform/platform.c"

#include "runtime/runtime.c"

#include "runtime/device.c"

#include "platform/loader.c"

#include "runtime/ptx.c"

#include "runtime/programs.c"

#include "runtime/plans.c"

#include "runtime/memory.c"

#include "runtime/recorders.c"

#include "runtime/recordings.c"

#include "runtime/steps.c"

#include "runtime/reader.c"

#include "runtime/expressions.c"

#include "runtime/wire.c"

#include "model/model_file.c"

#include "model/building.c"

#include "model/targets.c"

#include "model/fallbacks.c"

#include "model/weights.c"

#include "model/sizes.c"

#include "model/models.c"

#include "model/first_format.c"

#include "model/overflows.c"

#include "model/checks.c"

#include "model/language.c"

#include "model/stages.c"

#include "platform/platform_windows.c"
