// Products of rounded rows with a panel of weights on a CPU, with vectors across the columns.
//
// -DM0              rows in a tile
// -DLANES, -DWIDTH  floats in a vector
#include "cpu/byte_products.h"
#include "blocks/block_rounding.h"

#define PANEL_VECTORS (PANEL_ROWS / LANES)
#define CHUNK_BYTES (GROUP_BYTES * PANEL_ROWS / (GROUP / CHUNK))
#define AS_INTS PASTE(as_int, LANES)

#ifdef __clang__
#define TO_FLOATS(v) __builtin_convertvector(v, floats)
#else
#define TO_FLOATS(v) CONVERT(float, v)
#endif

// A chunk of a vector of columns, with a byte for each level.
typedef struct { ints quads[CHUNK / 4]; Scaling scalings[PARTS]; } Unpacked;

INLINE void unpack(Unpacked *to, Columns columns, uint chunk) {
    EACH(i, PARTS) to->scalings[i] = scaling_of(load_block(columns, chunk, 2 * i));
    EACH(i, 4) {
#if KEPT == 4 && BITS == 8 && X86 && LANES <= 8
        // A shuffle looks all of iq4_nl's levels up at once, in a table that the compiler works out.
        const words nibbles = LOAD(uint, GROUP_OF(columns, chunk) + FIELD(0, 4, i, columns.row));
        words places;
        EACH(j, LANES) places[j] = 0x03020100u + j % 4 * 0x04040404u;
        const words table = looked_up(places) ^ LEVEL_OFFSET * 0x01010101u;
        EACH(j, 2) __asm__("vpshufb %2, %1, %0" : "=x"(to->quads[2 * i + j]) : "x"(table), "x"(nibbles >> 4 * j & 0x0F0F0F0Fu));
#else
        const Octet o = load_octet(columns, chunk, i);
        EACH(j, 2) to->quads[2 * i + j] = AS_INTS(quad_of(o, j));
#endif
    }
}

// Adds a chunk of `vectors` vectors of columns to the sums, whose rows are PANEL_VECTORS apart.
INLINE void multiply_chunk(floats *sums, const Unpacked *w, const int vectors, global const uint4 *tile) {
    global const int *levels = (global const int *)tile;
    global const float *numbers = (global const float *)(tile + 2);
    EACH(part, PARTS) {
        ints running[M0][PANEL_VECTORS], totals[M0][PANEL_VECTORS];
        EACH(i, M0) EACH(v, vectors) running[i][v] = totals[i][v] = 0;
        EACH(step, PART_QUADS) EACH(i, M0) {
            const int quad = part * PART_QUADS + step, row = i * 4 * ROUNDED_PIECES;
            const ints x = (ints)levels[row + quad];
            EACH(v, vectors) {
                running[i][v] = add_quad(running[i][v], w[v].quads[quad], x, step % SHORT_QUADS == 0);
                if ((step + 1) % MIN(SHORT_QUADS, PART_QUADS) == 0) totals[i][v] += widened(running[i][v]);
            }
        }
        EACH(i, M0) EACH(v, vectors) {
            global const float *own = numbers + i * 4 * ROUNDED_PIECES;
            floats *to = sums + i * PANEL_VECTORS + v;
            *to = add_part(*to, TO_FLOATS(totals[i][v]), w[v].scalings[part], own[0], own[1 + part]);
        }
    }
}

// A loop, since unrolled the epilogue would take most of the build's time.
INLINE void store_panel(Gemm g, int row, int col, const floats *sums, int rows) {
    _Pragma("nounroll") for (int i = 0; i < rows * PANEL_VECTORS; i++) {
        store_vector(g, row + i / PANEL_VECTORS, col + i % PANEL_VECTORS * LANES, sums[i]);
    }
}

// A tile of rows by one panel, whose weights are unpacked in registers and prefetched `ahead` bytes before their use.
INLINE void stream_panel(Gemm g, global const uint4 *tile, int row, int col, const int ahead) {
    const bytes panel = open_columns(g, col).panel;
    floats sums[M0 * PANEL_VECTORS], totals[M0 * PANEL_VECTORS];
    EACH(i, M0 * PANEL_VECTORS) sums[i] = 0;
    _Pragma("nounroll") for (uint chunk = 0; chunk < END_CHUNK(g); chunk++) {
        if (ahead) EACH(line, CEIL_DIV(CHUNK_BYTES, 64)) PREFETCH(panel + (ulong)chunk * CHUNK_BYTES + ahead + 64 * line);
        EACH(v, PANEL_VECTORS) {
            const Columns columns = {panel, v * LANES, 0};
            Unpacked w;
            unpack(&w, columns, chunk);
            multiply_chunk(sums + v, &w, 1, tile + (ulong)chunk * TILE_PIECES);
        }
    }
    EACH(i, M0 * PANEL_VECTORS) totals[i] = sums[i];
    store_panel(g, row, col, totals, M0);
}
