// Expands rows of packed weights, picked by index. A work-item makes one octet. A negative index counts from the end,
// and one that is out of range gives zeros.
//
// -DINDEX     int or long
// -DCHECKED   an index out of range, or below `lowest`, also puts the number of the run into a word of `status`
#include "blocks/block_weights.h"

kernel void block_gather(bytes panels, long panel_stride, bytes indices, long indices_offset, long indices_stride,
                         out_bytes out, long out_offset, long out_stride, int rows, int picks, DIVISOR_ARGS(octets)
#if CHECKED
                         , out_bytes status, long status_offset, int lowest, uint run
#endif
) {
    const Divisor row_octets = DIVISOR(octets);
    const int pick = divide(get_global_id(0), row_octets), octet = get_global_id(0) - pick * octets;
    if (pick >= picks) return;
    const long given = *(global const INDEX *)(indices + indices_offset + pick * indices_stride);
    const long row = given < 0 ? given + rows : given;
#if CHECKED
    if (given < lowest || given >= rows) *(global uint *)(status + status_offset) = run;
#endif

    result values[MAX_RUN];
    EACH(i, 8) values[i] = 0;
    if (row >= 0 && row < rows) {
        // The narrowest vector holds an even row and the one after it.
        const Columns pair = {panels + row / PANEL_ROWS * panel_stride, (uint)row % PANEL_ROWS & ~1u, 0};
        const Octet levels = load_octet(pair, octet / 4, octet % 4);
        const Scaling scaling = scaling_of(load_block(pair, octet / 4, octet % 4));
        EACH(i, 8) {
            const floats both = weight(levels, i, scaling);
            values[i] = row % 2 ? both.s1 : both.s0;
        }
    }
    store_run(out + out_offset + pick * out_stride + octet * 8 * SIZE, values, 8, OUT_ALIGN);
}
