// Launches as the phases of one, whose work-groups wait for each other. tuner/plan/phases.py writes the rest.
//
// A phase has up to a few slots for each work-group, and a slot is a stretch of the launch's own groups. Work-groups
// draw the slots in order, as tickets. So each waits only for slots that running work-groups have drawn, and the launch
// ends however few of them run at once.
//
// PHASE_THREADS   work-items in a group: one on a CPU
// PHASE_PTX       1 on NVIDIA's GPUs
// PHASE_ROOM      bytes of local memory for a phase
#define PHASE_INLINE static inline __attribute__((always_inline))
#define PHASE_ID (PHASE_THREADS == 1 ? 0u : (uint)get_local_id(0))

// The counters have a cache line each. They are zero between launches.
#define PHASE_DRAWN 0
#define PHASE_DONE 32
#define PHASE_LEFT 64

typedef struct {
    global uint *counters;
    uint ready;   // the count of slots that must be done before this one, or 0 once they are
    uint ticket;  // the next, or 0 while it is not drawn
    uint group[3], groups[3], item;
} Phase;

#if PHASE_PTX
#define PHASE_KIND PHASE_INLINE
#define PHASE_POLLS (1ul << 25)  // ten seconds or more
#define PHASE_SYNC() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)
// Of a team: the work-items that stand for one of the launch's own work-groups.
#define PHASE_SYNC_TEAM(size) __asm__ __volatile__("bar.sync %0, %1;" ::"r"(1 + phase_id() / (size)), "n"(size) : "memory")
#define PHASE_FAIL() __asm__ __volatile__("trap;")

// Read anew, or what each kind of phase derives from it would wait in registers throughout the launch.
PHASE_INLINE uint phase_id(void) {
    uint id;
    __asm__ __volatile__("mov.u32 %0, %%tid.x;" : "=r"(id));
    return id;
}

PHASE_INLINE uint phase_draw(global uint *counter) {
    uint before;
    __asm__ __volatile__("atom.relaxed.gpu.global.add.u32 %0, [%1], 1;" : "=r"(before) : "l"((ulong)counter) : "memory");
    return before;
}

PHASE_INLINE uint phase_acquire(global uint *counter) {
    uint count;
    __asm__ __volatile__("ld.acquire.gpu.global.u32 %0, [%1];" : "=r"(count) : "l"((ulong)counter) : "memory");
    return count;
}

PHASE_INLINE void phase_release(global uint *counter) {
    __asm__ __volatile__("red.release.gpu.global.add.u32 [%0], 1;" ::"l"((ulong)counter) : "memory");
}

PHASE_INLINE void phase_fence(void) { __asm__ __volatile__("fence.acq_rel.gpu;" ::: "memory"); }
#elif defined(POCL_DEVICE_ADDRESS_BITS)  // a bundle may meet another driver, and this then does not build
// As one function the kinds would take minutes to compile. Were they static, the address of the kernel's local memory
// would be folded into them, and PoCL would crash where it makes that an argument.
#define PHASE_KIND __attribute__((noinline))
#define PHASE_POLLS (1ul << 40)  // minutes, for a thread that the system has put aside
#define PHASE_SYNC()
#define PHASE_FAIL() __builtin_trap()
// sched_yield, for where the threads have fewer cores than PoCL counts. Spinning would keep out the one that is awaited.
#if defined(__linux__) && defined(__x86_64__)
#define PHASE_YIELD() { long call = 24; __asm__ __volatile__("syscall" : "+a"(call) :: "rcx", "r11", "memory"); }
#elif defined(__linux__) && defined(__aarch64__)
#define PHASE_YIELD() __asm__ __volatile__("mov x8, 124\n svc 0" ::: "x0", "x8", "memory")
#endif
#define phase_id() 0u
#define phase_draw(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELAXED)
#define phase_acquire(counter) __atomic_load_n(counter, __ATOMIC_ACQUIRE)
#define phase_release(counter) __atomic_fetch_add(counter, 1, __ATOMIC_RELEASE)
#define phase_fence() __atomic_thread_fence(__ATOMIC_ACQ_REL)
#endif

PHASE_INLINE uint phase_along(uint number, const uint axis, const uint x, const uint y) {
    return axis == 0 ? number % x : axis == 1 ? number / x % y : number / x / y;
}

// Until all earlier phases are done. On a GPU the next ticket is on its way while the slot's work goes on.
PHASE_INLINE void phase_await(Phase *phase) {
    if (!phase->ready) return;
    if (PHASE_ID == 0) {
        _Pragma("nounroll") for (ulong polls = 0; phase_acquire(phase->counters + PHASE_DONE) < phase->ready;) {
            if (++polls == PHASE_POLLS) PHASE_FAIL();
#ifdef PHASE_YIELD
            if (polls % 4096 == 0) PHASE_YIELD();
#endif
        }
        if (PHASE_PTX) phase->ticket = phase_draw(phase->counters + PHASE_DRAWN);
    }
    phase->ready = 0;
    PHASE_SYNC();
}

// Gives the next ticket. Two places take turns, since a work-item may read one while the first writes the next.
PHASE_INLINE uint phase_next(Phase *phase, local uint *place, const bool ends_slot) {
    if (PHASE_THREADS == 1 && ends_slot) phase_release(phase->counters + PHASE_DONE);
    if (PHASE_ID == 0) *place = phase->ticket ? phase->ticket : phase_draw(phase->counters + PHASE_DRAWN);
    phase->ticket = 0;
    PHASE_SYNC();
    if (PHASE_THREADS > 1 && ends_slot && PHASE_ID == 0) phase_release(phase->counters + PHASE_DONE);
    return *place;
}

PHASE_INLINE void phase_leave(global uint *counters) {
    if (PHASE_ID) return;
    phase_fence();
    if (phase_draw(counters + PHASE_LEFT) != get_num_groups(0) - 1) return;
    phase_fence();
    counters[PHASE_DRAWN] = counters[PHASE_DONE] = counters[PHASE_LEFT] = 0;
}

// As many as have room for their local memory.
#define PHASE_TEAMS(most, locals) ((most) * sizeof(struct locals) <= PHASE_ROOM ? (most) : (uint)(PHASE_ROOM / sizeof(struct locals)))

// Runs `call` for each work-item of the slot. The launch has x * y * z groups of `size`, and `teams` run at a time.
#define PHASE_RUN(x, y, z, size, teams, cooperates, call) { \
    phase->groups[0] = x, phase->groups[1] = y, phase->groups[2] = z; \
    const uint count = phase->groups[0] * phase->groups[1] * phase->groups[2], share = (count + slots - 1) / slots; \
    const uint team = PHASE_THREADS <= (size) ? 0 : phase_id() / (size), end = min(count, (slot + 1) * share); \
    _Pragma("nounroll") for (uint number = slot * share + team; team < (teams) && number < end; number += teams) { \
        phase->group[0] = phase_along(number, 0, phase->groups[0], phase->groups[1]); \
        phase->group[1] = phase_along(number, 1, phase->groups[0], phase->groups[1]); \
        phase->group[2] = phase_along(number, 2, phase->groups[0], phase->groups[1]); \
        for (phase->item = 0; phase->item < (PHASE_THREADS == 1 ? size : 1); phase->item++) call; \
        if (number + (teams) < end) { cooperates; } \
    } \
}
