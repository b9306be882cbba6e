// Pools each bin of a region from bilinear samples. A sample more than a pixel outside the image is zero. A work-item
// makes one vector of channels. With `samples` as 0, a bin has as many along each side as it has pixels.
//
// -DLARGEST   1 for the largest of the weighted pixels, and 0 for the mean of the samples
#include "common/axes.h"
#include "common/vector_math.h"

#pragma OPENCL FP_CONTRACT OFF  // a side of just so many pixels is common, and must give as many samples as elsewhere

// A bin along one axis. Of its `count` samples only those that may be inside the image are taken, so that no region,
// however large, takes longer than the image's size allows.
typedef struct { float start, step, count, first; int taken; } Side;

INLINE Side side_of(float low, float high, float least, int bins, int bin, int samples, int size) {
    const floats exact = quotient((floats)(MAX(high - low, least)), (floats)(bins));
    DECLARE_PARTS(float, lanes, exact);
    const float bin_size = lanes[0];
    Side side;
    side.count = samples ? samples : MAX(ceil(bin_size), 0.0f);
    side.start = low + bin * bin_size;
    side.step = bin_size / MAX(side.count, 1.0f);
    side.first = samples ? 0.0f : MAX(floor((-1.0f - side.start) / side.step) - 1.0f, 0.0f);
    // Past the first sample, those that follow the bin's size are over half a pixel apart.
    side.taken = samples ? samples : (int)MIN(MAX(side.count - side.first, 0.0f), 2.0f * size + 8.0f);
    return side;
}

INLINE float place_of(Side side, int sample) { return side.start + (side.first + sample + 0.5f) * side.step; }

#define CORNER(number) (ELEMENT(boxes, at.boxes + number * (OFFSET)boxes_corner) * scale - shift)

kernel void roi_align(VIEW_ARGS, int samples, float scale, float shift, float least) {
    if (get_global_id(0) >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0))
    const int valid = length - channel_index * WIDTH;
    at.x += clamp((int)ELEMENT(images, at.images), 0, image - 1) * (OFFSET)x_image;
    const Side across = side_of(CORNER(0), CORNER(2), least, col, col_index, samples, source_col);
    const Side down = side_of(CORNER(1), CORNER(3), least, row, row_index, samples, source_row);

    floats total = LARGEST ? -INFINITY : 0.0f;
    float inside = 0;
    for (int i = 0; i < down.taken; i++) {
        const float y = place_of(down, i), top = clamp(y, 0.0f, source_row - 1.0f), lower = top - floor(top);
        if (!(y >= -1.0f && y <= source_row)) continue;
        const OFFSET above = at.x + (int)top * (OFFSET)x_source_row;
        const OFFSET below = at.x + min((int)top + 1, source_row - 1) * (OFFSET)x_source_row;
        for (int j = 0; j < across.taken; j++) {
            const float place = place_of(across, j), near = clamp(place, 0.0f, source_col - 1.0f), later = near - floor(near);
            if (!(place >= -1.0f && place <= source_col)) continue;
            EACH(tap, 4) {
                const OFFSET along = min((int)near + tap % 2, source_col - 1) * (OFFSET)x_source_col;
                const float weight = (tap / 2 ? lower : 1.0f - lower) * (tap % 2 ? later : 1.0f - later);
                const floats term = weight * LOAD(x, (tap / 2 ? below : above) + along, valid);
                total = LARGEST ? larger(total, term) : total + term;
            }
            inside++;
        }
    }
    const float count = MAX(down.count * across.count, 1.0f);
    if (!LARGEST) total /= count;
    else if (inside < count) total = larger(total, (floats)(0.0f));
    STORE(out, at.out, total, valid);
}
