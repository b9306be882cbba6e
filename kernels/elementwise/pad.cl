// Pads a tensor of four axes. A work-item makes one vector along the last.
// GRID is the output's channel, col, row and image. LOOP is the input's own, which begin with source_.
// The offset of x is that of the place before its first channel where the output's rows begin.
//
// -DMODE   CONSTANT, EDGE, REFLECT or WRAP
#include "common/axes.h"

#define CONSTANT 1
#define EDGE 2
#define REFLECT 3
#define WRAP 4

// The index in the input that this one stands for, or -1 for the constant.
INLINE int source_of(int index, int size) {
    if ((uint)index < (uint)size) return index;
    if (MODE == CONSTANT) return -1;
    if (MODE == EDGE || size == 1) return clamp(index, 0, size - 1);
    if (MODE == WRAP) return index < 0 ? size - 1 - (-index - 1) % size : index % size;
    const uint period = 2 * (uint)(size - 1), phase = abs(index) % period;
    return min(phase, period - phase);
}

kernel void pad(VIEW_ARGS, int images_before, int rows_before, int cols_before, int channels_before, ulong fill_bits) {
    if (get_global_id(0) >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0))
    const int valid = length - channel_index * WIDTH, first = channel_index * WIDTH - channels_before;
    const int from_image = source_of(image_index - images_before, source_image);
    const int from_row = source_of(row_index - rows_before, source_row);
    const int from_col = source_of(col_index - cols_before, source_col);
    const long start = at.x + from_image * x_source_image + from_row * x_source_row + from_col * x_source_col;

    VECTOR_LIKE(x) value = (PART_LIKE(x))fill_bits;
    if (from_image >= 0 && from_row >= 0 && from_col >= 0) {
        if (first >= 0 && first + min(valid, WIDTH) <= source_channel) {
            value = LOAD(x, start, valid);
        } else if (MODE != CONSTANT || (first + WIDTH > 0 && first < source_channel)) {
            DECLARE_PARTS(PART_LIKE(x), parts, value);
            EACH_VALID(j, valid) {
                const int from = source_of(first + j, source_channel);
                if (from >= 0) parts[j] = ELEMENT(x, start + (from - first) * x_step);
            }
            value = JOINED(VECTOR_LIKE(x), parts);
        }
    }
    STORE(out, at.out, value, valid);
}
