// The place that an index names on an axis, where a negative one counts from the end. -1 if it is out of range.
INLINE int place_of(long index, int size) {
    const long place = index < 0 ? index + size : index;
    return place >= 0 && place < size ? (int)place : -1;
}
