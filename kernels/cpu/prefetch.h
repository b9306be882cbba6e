// OpenCL's own prefetch() does nothing on PoCL.
#if defined(__clang__) && (defined(__x86_64__) || defined(__aarch64__))
#define FLAT_MEMORY 1  // an address means the same in every address space
#define PREFETCH(address) __builtin_prefetch((const void *)(size_t)(address), 0, 2)
#else
#define PREFETCH(address) prefetch((bytes)(address), 1)
#endif
