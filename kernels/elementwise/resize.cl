// Resamples an image by tables, which list for each row and each column of the output where it reads and with what
// weights. A first index below 0 gives `fill`. A work-item makes one vector of channels of one pixel.
// GRID is channel, col, row and image. LOOP is the input's own source_col and source_row.
//
// -DTAPS_Y, -DTAPS_X   indices for each row and for each column. With one for both, there are no weights
// -DWHOLE_ROWS         1 where a work-item makes a row of the output
#include "common/axes.h"

#define TABLE_ARGS(name) bytes name, long name##_offset
#define ENTRY(T, name, place) ((global const T *)(name + name##_offset))[place]
#define WEIGHTED (TAPS_Y * TAPS_X > 1)

kernel void resize(VIEW_ARGS, TABLE_ARGS(y_index), TABLE_ARGS(x_index), TABLE_ARGS(y_weight), TABLE_ARGS(x_weight),
                   float fill) {
    const int cols = WHOLE_ROWS ? col : 1, vectors = WHOLE_ROWS ? channel : 1;
    if (get_global_id(0) * cols * vectors >= grid_size) return;
    Place at = FIRST_PLACE;
    LOCATE(GRID, get_global_id(0) * cols * vectors)
    for (int across = 0; across < cols; across++) for (int along = 0; along < vectors; along++) {
        const int valid = length - (channel_index + along) * WIDTH;
        const long y_first = (long)row_index * TAPS_Y, x_first = (long)(col_index + across) * TAPS_X;
        const OFFSET from = at.x + along * (OFFSET)x_channel;
        VECTOR_LIKE(x) result = 0;
        for (int i = 0; i < TAPS_Y; i++) {
            const OFFSET line = from + clamp(ENTRY(int, y_index, y_first + i), 0, source_row - 1) * (OFFSET)x_source_row;
            for (int j = 0; j < TAPS_X; j++) {
                const OFFSET pixel = line + clamp(ENTRY(int, x_index, x_first + j), 0, source_col - 1) * (OFFSET)x_source_col;
#if WEIGHTED
                const float weight = ENTRY(float, y_weight, y_first + i) * ENTRY(float, x_weight, x_first + j);
                result += weight * LOAD(x, pixel, valid);
#else
                result = LOAD(x, pixel, valid);
#endif
            }
        }
        if (ENTRY(int, y_index, y_first) < 0 || ENTRY(int, x_index, x_first) < 0) result = (PART_LIKE(x))fill;
        STORE(out, at.out + across * (OFFSET)out_col + along * (OFFSET)out_channel, result, valid);
    }
}
