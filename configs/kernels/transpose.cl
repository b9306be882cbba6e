// y = x transposed. A work-group moves a square tile.
//
// -DTILE    the tile's side, and the work-group's width
// -DLINES   the work-group's height, which divides TILE
// -DSTAGED  1: through local memory, so that both reads and writes run along rows
// -DPAD     1: a spare column there, which spreads a column over the memory banks
kernel void transpose(global const float *restrict x, global float *restrict y, int rows, int cols) {
    const int left = get_group_id(0) * TILE, top = get_group_id(1) * TILE;
    const int lane = get_local_id(0), line = get_local_id(1);
#if STAGED
    local float tile[TILE][TILE + PAD];
    for (int step = 0; step < TILE; step += LINES) {
        const int i = line + step;
        if (top + i < rows && left + lane < cols) tile[i][lane] = x[(top + i) * cols + left + lane];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
#endif
    for (int step = 0; step < TILE; step += LINES) {
        const int i = line + step;
        if (left + i < cols && top + lane < rows)
#if STAGED
            y[(left + i) * rows + top + lane] = tile[lane][i];
#else
            y[(left + i) * rows + top + lane] = x[(top + lane) * cols + left + i];
#endif
    }
}
