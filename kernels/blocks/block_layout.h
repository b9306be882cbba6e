// The layout that block_pack.cl gives quantized weights of every format, and that all the block_ families read.
//
// A panel is 32 rows of weights. It is a run of groups, each a whole number of blocks and of chunks of 32 steps. A group
// is a run of fields, and a field holds its 32 rows side by side, so that a vector of rows is one load:
//
//   levels     for each octet of 8 steps, one word (two for 8 bits) with the even steps in its low half.
//              For 2 or 3 bits, that word's low two bits of each step, in 16 bits
//   high       for 3, 5 or 6 bits, one or two more bytes for each octet
//   scales     one for each block
//   zeros      one for each block, if the format has them
//   factors    two halves that multiply the scales and the minimums, or one, in formats that have super-blocks
//
// -DBITS     of a level: 4, 5, 6 or 8
// -DKEPT     of those, the bits in memory. As they are loaded, 2 or 3 are widened to 4, and 4 of 8 choose from iq4_nl's
//            table. There an octet's two words share one, the first in the low nibbles
// -DBLOCK    steps that share a scale: a power of two from 16
// -DGROUP    steps in a group
// -DSCALE    the type of a scale: SCALE_HALF, _FLOAT, _BFLOAT, or with super-blocks _UCHAR, _CHAR, or _NIBBLE,
//            which has its minimum in the same byte's high nibble
// -DZERO     what is taken from a level: ZERO_MIDDLE (half the range), _UCHAR or _SCALE (of the scale's type);
//            or ZERO_MINIMUM, of the scale's type, which is taken from the scaled level
#include "common/types.h"

#define SCALE_HALF 1
#define SCALE_FLOAT 2
#define SCALE_BFLOAT 3
#define SCALE_UCHAR 4
#define SCALE_CHAR 5
#define SCALE_NIBBLE 6
#define ZERO_MIDDLE 1
#define ZERO_UCHAR 2
#define ZERO_SCALE 3
#define ZERO_MINIMUM 4

#define PANEL_ROWS 32
#define CHUNK 32
#define OCTET_WORDS (BITS == 8 ? 2 : 1)
#define HIGH_BITS (BITS % 4)
#define SCALE_SIZE (SCALE == SCALE_FLOAT ? 4 : SCALE >= SCALE_UCHAR ? 1 : 2)
#define ZERO_SIZE (ZERO == ZERO_MIDDLE || SCALE == SCALE_NIBBLE ? 0 : ZERO == ZERO_UCHAR ? 1 : SCALE_SIZE)
#define FACTOR_COUNT (SCALE < SCALE_UCHAR ? 0 : ZERO == ZERO_MINIMUM ? 2 : 1)

// Where the fields start, in bytes of one row.
#define HIGH_AT (KEPT < 4 ? GROUP / 4 : GROUP / 2 * OCTET_WORDS)
#define SCALES_AT (GROUP * KEPT / 8)
#define ZEROS_AT (SCALES_AT + GROUP / BLOCK * SCALE_SIZE)
#define FACTORS_AT (ZEROS_AT + GROUP / BLOCK * ZERO_SIZE)
#define GROUP_BYTES (FACTORS_AT + 2 * FACTOR_COUNT)

// In bytes from the start of a group: a row's part of field number `index` of those from `at` on, each of `size`.
#define FIELD(at, size, index, row) (((at) + (size) * (index)) * PANEL_ROWS + (size) * (row))

// Where step i of an octet lies. Steps 2j and 2j + 1 are 16 bits apart, so one mask yields a pair of halves.
#define LEVEL_WORD(i) (BITS == 8 ? (i) / 4 : 0)
#define LEVEL_SHIFT(i) (BITS == 8 ? (i) / 2 % 2 * 8 : (i) / 2 * 4)
#define HIGH_SHIFT(i) (HIGH_BITS * (i))
