// Everything that changes from frame to frame. It lives in device memory, not in the launch
// parameters, so that one captured CUDA graph serves frames of any size and layout.
#pragma once
#include "picture.h"

namespace edgefr {

// The part of the picture that the detector sees, and how it chooses among the faces there.
struct View {
    float origin[2];  // the point of the picture at the detector's top left corner, before any turn
    float scale;      // picture pixels per detector pixel
    int taps;         // about this many pixels are read along each side of a footprint
    float turn[2];    // the cosine and sine of a clockwise turn about the view's centre; a turned view is square
    float anchor[2];  // of the large faces, the one nearest this point is chosen
    float large;      // a face is large from this fraction of the widest one's width
    float zone[4];    // left, top, right, bottom: a face counts if its centre is in here,
    float narrowest;  // and it is at least this wide

    EDGEFR_INLINE bool turned() const { return turn[0] != 1 || turn[1] != 0; }

    // From a point of the detector's input, which is `side` wide, to the picture.
    template <class T> EDGEFR_INLINE void locate(T* point, int side) const {
        if (turned()) {
            const float half = side / 2.f;
            const T u = point[0] - half, v = point[1] - half;
            point[0] = half + u * turn[0] + v * turn[1], point[1] = half - u * turn[1] + v * turn[0];
        }
        for (int axis = 0; axis < 2; ++axis) point[axis] = origin[axis] + point[axis] * scale;
    }
};

struct Scene {
    Picture picture;
    int window[4];  // left, top, right, bottom of the picture inside any black bars
    View view;
    float gains[3];  // from white_balance: for blue, green and red
};

}  // namespace edgefr
