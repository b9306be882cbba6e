// The places of the k best elements along an axis, in order.
//
// An entry is an element's key and its place, so no two are equal, and the lowest is the best. Level 0 sorts the best k
// of each chunk into a run, and each later level merges pairs of runs and keeps k. A run lies where its first chunk's
// did, in the half of `runs` that its level's parity picks. The level `top` writes the places instead.
//
// A launch does the levels from `first` to `last`, with `parts` work-groups for each slice. If it starts at 0, each of
// them has 2^last chunks to itself. If not, it does one level, of which each work-item merges one piece.
//
// -DFLOAT_KEYS, -DSIGNED_KEYS, -DUNSIGNED_KEYS   what the elements are. With -DINDEX_KEYS, they are indices into `wrap`
// -DWIDE       1 where keys have 64 bits
// -DSMALLEST   1 where the smallest elements are the best
// -DPIECE      entries that a work-item merges at a time
#include "common/axes.h"
#include "common/status.h"
#include "indexing/indices.h"

#if WIDE
typedef ulong Key;
typedef ulong2 Entry;
#define ENTRY(key, place) (ulong2)(key, place)
#define PLACE(entry) (int)(entry).y
INLINE bool better(Entry a, Entry b) { return a.x < b.x || (a.x == b.x && a.y < b.y); }
#else
typedef uint Key;
typedef ulong Entry;
#define ENTRY(key, place) ((ulong)(key) << 32 | (uint)(place))
#define PLACE(entry) (int)(entry)
INLINE bool better(Entry a, Entry b) { return a < b; }
#endif
#define SIGN ((Key)1 << (8 * sizeof(Key) - 1))

INLINE Entry entry_of(PART_LIKE(x) value, int place, int wrap) {
#if FLOAT_KEYS  // both zeros are equal, and NaN is the largest
    const uint size = as_uint(value) & ~SIGN;
    const Key key = size > 0x7F800000u ? UINT_MAX : as_int(value) < 0 ? SIGN - size : SIGN + size;
#elif INDEX_KEYS
    const Key key = place_of(value, wrap);
#elif SIGNED_KEYS
    const Key key = (Key)value ^ SIGN;
#else
    const Key key = value;
#endif
    return ENTRY(SMALLEST ? key : ~key, place);
}

// Puts the entry at `hole` or below it, in a heap whose root is its worst.
INLINE void sift(global Entry *heap, int count, int hole, Entry entry) {
    for (int child; (child = 2 * hole + 1) < count; hole = child) {
        const Entry left = heap[child], right = heap[min(child + 1, count - 1)];
        const Entry worse = better(left, right) ? right : left;
        if (better(worse, entry)) break;
        child += better(left, right);
        heap[hole] = worse;
    }
    heap[hole] = entry;
}

INLINE void sort_chunk(global Entry *heap, int k, bytes from, OFFSET stride, int start, int end, int wrap) {
    const int count = min(k, end - start);
    for (int i = count - 1; i >= 0; i--) {
        sift(heap, count, i, entry_of(PASTE(x_TYPE, _at)(from + (start + i) * stride), start + i, wrap));
    }
    Entry worst = heap[0];
    for (int place = start + count; place < end; place++) {
        const Entry entry = entry_of(PASTE(x_TYPE, _at)(from + place * stride), place, wrap);
        if (better(entry, worst)) sift(heap, count, 0, entry), worst = heap[0];
    }
    for (int left = count - 1; left > 0; left--) {
        const Entry moved = heap[left];
        heap[left] = heap[0];
        sift(heap, left, 0, moved);
    }
}

// How many of the first `count` merged entries come from a.
INLINE int taken_from_first(global const Entry *a, int a_count, global const Entry *b, int b_count, int count) {
    int low = max(0, count - b_count), high = min(count, a_count);
    while (low < high) {
        const int middle = low + (high - low) / 2;
        if (better(a[middle], b[count - 1 - middle])) low = middle + 1;
        else high = middle;
    }
    return low;
}

kernel void top_k(VIEW_ARGS, global Entry *runs, int chunk, int parts, int wrap,
                  int first, int last, int top STATUS_ARGS) {
    const int slice = (int)get_group_id(0) / parts, part = (int)get_group_id(0) % parts;
    const int item = get_local_id(0), items = get_local_size(0);
    Place at = FIRST_PLACE;
    LOCATE(GRID, slice)
    const int chunks = CEIL_DIV(along, chunk), pitch = min(k, chunk), room = chunks * pitch;
    runs += 2 * (size_t)slice * room;

    if (first == 0) {
        for (int own = (part << last) + item; own < chunks && own >> last == part; own += items) {
            const int start = own * chunk, end = min(start + chunk, along);
            sort_chunk(runs + own * pitch, k, x + at.x, x_along, start, end, wrap);
            for (int place = start; CHECKED && place < end; place++) {
                REPORT_IF_ANY(NOT_FINITE(ELEMENT(x, at.x + place * (OFFSET)x_along)))
            }
        }
    }
    for (int level = max(first, 1); level <= last; level++) {
        barrier(CLK_GLOBAL_MEM_FENCE);
        global const Entry *from = runs + (level & 1 ? 0 : room);
        global Entry *to = runs + (level & 1 ? room : 0);
        const int side = 1 << (level - 1), pairs = ((chunks - 1) >> level) + 1;
        const int pieces = CEIL_DIV(min(k, (side + min(side, max(chunks - side, 0))) * chunk), PIECE);
        const int share = first == 0 ? min(pairs, 1 << (last - level)) * pieces : items;
        for (int task = part * share + item; task < min((part + 1) * share, pairs * pieces); task += items) {
            const int a_chunk = task / pieces << level, b_chunk = min(a_chunk + side, chunks);
            const int middle = min(b_chunk * chunk, along), end = min(min(b_chunk + side, chunks) * chunk, along);
            const int a_count = min(k, middle - a_chunk * chunk), b_count = min(k, end - middle);
            const int start = task % pieces * PIECE, stop = min(start + PIECE, min(k, a_count + b_count));
            global const Entry *a = from + a_chunk * pitch, *b = from + b_chunk * pitch;
            int i = start < stop ? taken_from_first(a, a_count, b, b_count, start) : 0;
            for (int place = start; place < stop; place++) {
                const int j = place - i;
                const Entry left = i < a_count ? a[i] : (Entry)ULONG_MAX, right = j < b_count ? b[j] : (Entry)ULONG_MAX;
                const Entry next = better(left, right) ? left : right;
                i += better(left, right);
                if (level < top) to[a_chunk * pitch + place] = next;
                else PASTE(put_, out_TYPE)(out + at.out + place * (OFFSET)out_k, PLACE(next));
            }
        }
    }
}
