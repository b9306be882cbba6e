// Reading an operand through a 1-D image of its whole buffer, so that one layer's output is the next one's image with
// no copy. A `Place` in lhs is then the number of a pixel, which holds four elements, and otherwise an address.
//
// -DLHS_IMAGE   set where lhs has such an image. Its offset and strides are then whole pixels, as is each run read
#include "common/types.h"

#if LHS_IMAGE || RHS_BUFFER_IMAGE
INLINE void load_from_image(real *to, const int count, read_only image1d_buffer_t image, uint first) {
    EACH(i, count / 4) {
#if INTEGER
        const uint4 four = read_imageui(image, (int)(first + i));
#elif NATIVE_HALF
        const half4 four = read_imageh(image, (int)(first + i));
#else
        const float4 four = read_imagef(image, (int)(first + i));
#endif
        SCATTER4(to + 4 * i, four);
    }
}
#endif

#if LHS_IMAGE
#define LHS_ARGS , read_only image1d_buffer_t lhs_pixels
#define LHS_PASSED , lhs_pixels
#define PLACE_BYTES (4 * SIZE)
#define PLACE(address) (uint)((ulong)((address) - lhs) / PLACE_BYTES)
#define LOAD_LHS(to, count, place) load_from_image(to, count, lhs_pixels, place)
typedef uint Place;
#else
#define LHS_IMAGE 0
#define LHS_ARGS
#define LHS_PASSED
#define PLACE_BYTES 1
#define PLACE(address) (address)
#define LOAD_LHS(to, count, place) load_run(to, count, place, LHS_ALIGN)
typedef bytes Place;
#endif
