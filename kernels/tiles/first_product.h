// The product that starts a chain, with its bias and activation.
//
// -DFIRST_M0, -DFIRST_VECTORS   its register tile
#include "tiles/tile.h"

#define FIRST_N0 (FIRST_VECTORS * WIDTH)
DEFINE_ACTIVATION(activate_first, FIRST)

// For `count` columns from `first` on, and whole panels of them. Row i of lhs gives the box's place i in `to`.
INLINE void first_product(local run *to, int runs, Box box, local const float *lhs, int pitch, int k, int first, int count,
                          STAGE_ARGS(first)) {
    DOWN(row, box.count, FIRST_M0) ACROSS(column, count, FIRST_N0) {
        const bytes panel = PANEL(first_weights, (first + column) / FIRST_N0, FIRST_N0, k);
        int lines[FIRST_M0];
        run sums[FIRST_M0 * FIRST_VECTORS];
        EACH(i, FIRST_M0) lines[i] = min(row + i, box.count - 1) * pitch;
        EACH(i, FIRST_M0) EACH(j, FIRST_VECTORS) sums[i * FIRST_VECTORS + j] = weights_at(panel, j);
        multiply(sums, FIRST_M0, FIRST_VECTORS, lhs, lines, panel + FIRST_N0 * WEIGHT_SIZE, k);
        EACH(i, FIRST_M0) {
            local run *line = to + place_of(box, min(row + i, box.count - 1)) * runs + column / WIDTH;
            EACH(j, FIRST_VECTORS) line[j] = activate_first(sums[i * FIRST_VECTORS + j], first_a, first_b);
        }
    }
}
