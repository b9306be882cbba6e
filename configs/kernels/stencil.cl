// One step of heat diffusion on a grid: a five-point stencil. `grid` has a border of one cell around `next`.
//
// -DGROUP_X, -DGROUP_Y  the work-group
// -DWIDTH               columns of a work-item: 1, 2, 4 or 8
// -DROWS                rows of a work-item, which keeps the two above in registers on its way down
#include "vectors.h"

#define DIFFUSE(centre, north, south, west, east) ((centre) + rate * ((north) + (south) + (west) + (east) - 4 * (centre)))

kernel void stencil(global const float *restrict grid, global float *restrict next, int rows, int cols, float rate) {
    const int col = get_global_id(0) * WIDTH, top = get_global_id(1) * ROWS;
    const int pitch = cols + 2, bottom = min(top + ROWS, rows);
    if (top >= rows) return;

    if (col + WIDTH <= cols) {
        global const float *cell = grid + (top + 1) * pitch + col + 1;
        VECTOR(float) north = LOAD(cell - pitch), centre = LOAD(cell);
        for (int row = top; row < bottom; row++, cell += pitch) {
            const VECTOR(float) south = LOAD(cell + pitch);
            STORE(DIFFUSE(centre, north, south, LOAD(cell - 1), LOAD(cell + 1)), next + row * cols + col);
            north = centre, centre = south;
        }
        return;
    }
    for (int row = top; row < bottom; row++)
        for (int x = col; x < cols; x++) {
            global const float *cell = grid + (row + 1) * pitch + x + 1;
            next[row * cols + x] = DIFFUSE(*cell, cell[-pitch], cell[pitch], cell[-1], cell[1]);
        }
}
