// The vector layer: `Floats` and `Ints` of `kLanes` lanes, and the few functions of them that depend on a processor.
//
// All other code is written once, in these terms. CMake compiles it for each instruction set, which it names in
// EDGEFR_VECTORS. A GPU's thread, and code that names none, gets a single lane.
#pragma once
#include "portable.h"

#ifdef EDGEFR_VECTORS
#include "vectors/many_lanes.h"
#else
#include "vectors/one_lane.h"
#endif
