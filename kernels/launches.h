// What one call of the CPU's library does: a list of operations, each with its parameter struct.
#pragma once
#include "network/steps.h"

namespace edgefr {

struct Launch {
    enum Operation { kLetterbox, kGlance, kChooseFace, kWhiteBalance, kCrop, kNetwork, kMeasureFace, kRoughScores };

    int operation;
    const void* parameters;
    const int* only_if;  // if there is one, the launch is skipped unless it points at a positive number
    // 0 for a launch that runs by itself. Successive others run side by side, except those of one branch. Branches
    // are numbered from 1, and the first should be the longest.
    int branch;
    float milliseconds;  // that it took, or −1 if it was skipped
};

}  // namespace edgefr
