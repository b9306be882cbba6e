// Phases that hand numbers from work-group to work-group, back and forth between two buffers. A wait that ends too soon,
// or a cache that keeps an old number, leaves a count short.
kernel void relay_start(global int *to) {
    to[get_global_id(0)] = 0;
}

kernel void relay(global const int *from, global int *to) {
    to[get_global_id(0)] = from[(get_global_id(0) + get_local_size(0)) % get_global_size(0)] + 1;
}

kernel void relay_end(global const int *from, global int *passed, int count) {
    passed[get_global_id(0)] = from[get_global_id(0)] == count;
}
