// Kernels, workgroups, memory and lanes on NVIDIA GPUs.

// Asking only for a wave on each SIMD leaves a kernel all the registers.
constexpr int workgroups_per_unit(int threads, int wanted = 0) {
    return wanted ? wanted : (SIMDS_PER_UNIT * WAVE_SIZE + threads - 1) / threads;
}

#define KERNEL(threads, ...)                                                                       \
    extern "C" __attribute__((                                                                     \
        global, launch_bounds(threads, workgroups_per_unit(threads, ##__VA_ARGS__))))

// Static shared memory ends at 48 KiB, so the launch provides it. The toolchain reads the note.
// `name` is a pointer: clang takes whatever lies at an offset into an array of char for unaligned.
#define SHARED_MEMORY(name, bytes)                                                                 \
    extern __attribute__((shared, aligned(16))) char name##_storage[];                             \
    char *name = name##_storage;                                                                   \
    asm volatile("// shared memory: %0 bytes" ::"n"(bytes))

DEVICE u32 thread_id() {
    return __nvvm_read_ptx_sreg_tid_x();
}
DEVICE u32 block_x() {
    return __nvvm_read_ptx_sreg_ctaid_x();
}
DEVICE u32 block_y() {
    return __nvvm_read_ptx_sreg_ctaid_y();
}
DEVICE u32 block_z() {
    return __nvvm_read_ptx_sreg_ctaid_z();
}

DEVICE void barrier() {
    __syncthreads();
}

// Orders the accesses to LDS of one wave's lanes.
DEVICE void wave_barrier() {
    __nvvm_bar_warp_sync(~0u);
}

// A kernel that calls this may start while the one before it runs. Until the call returns, it must
// not write memory, nor read any but constants.
DEVICE void wait_for_earlier_kernels() {
    asm volatile("pmevent 1;"); // Or the assembler would wait before it computes addresses.
    asm volatile("griddepcontrol.wait;" ::: "memory");
}

// The next kernel may start once every block of this one has called this, or ended.
DEVICE void start_next_kernel() {
    asm volatile("griddepcontrol.launch_dependents;");
}

// Up to BLOCKS blocks bring an array into L2 together. That cache is coherent, so this is safe
// even if an earlier kernel is still writing the array.
template <u32 BYTES, u32 BLOCKS, u32 THREADS> DEVICE void prefetch_array(const char *array) {
    constexpr u32 line = 128;
    if (block_x() >= BLOCKS) return;
    u32 grid = __nvvm_read_ptx_sreg_nctaid_x();
    u32 stride = (grid < BLOCKS ? grid : BLOCKS) * THREADS * line;
#pragma nounroll
    for (u32 byte = (block_x() * THREADS + thread_id()) * line; byte < BYTES; byte += stride)
        asm volatile("prefetch.L2 [%0];" ::"l"(array + byte));
}

// Keeps the loads before it from being put off until their results are needed. The assembler
// moves loads across barriers, but not across an event for the performance counters.
DEVICE void send_loads() {
    asm volatile("pmevent 0;" ::: "memory");
}

// The driver's assembler needs no such hint.
DEVICE void keep_order() {}

// Has a word computed by now. Matrix instructions never move, so their results need no hint.
template <class T> DEVICE void settle(T value) {
    if constexpr (sizeof(T) == 4) asm volatile("" ::"r"(bit_cast<u32>(value)));
}

// Waves have no priorities here.
template <int LEVEL> DEVICE void set_priority() {}

DEVICE u32 uniform(u32 value) {
    return value;
}

namespace hardware {

DEVICE u64 global_address(const void *pointer) {
    return (u64)(const __attribute__((address_space(1))) void *)pointer;
}

DEVICE u32 shared_address(const void *pointer) {
    return (u32)(u64)(const __attribute__((address_space(3))) void *)pointer;
}

template <int MASK> DEVICE u32 shuffle_xor(u32 word) {
    return __nvvm_shfl_sync_bfly_i32(~0u, word, MASK, WAVE_SIZE - 1);
}

// Each is within about two ULPs, and takes subnormal arguments and results for zero.
DEVICE f32 exp2(f32 x) {
    return __nvvm_ex2_approx_ftz_f(x);
}
DEVICE f32 reciprocal(f32 x) {
    return __nvvm_rcp_approx_ftz_f(x);
}
DEVICE f32 rsqrt(f32 x) {
    return __nvvm_rsqrt_approx_ftz_f(x);
}

} // namespace hardware

// Zero unless `valid`. A predicate rather than a branch, so that nothing waits for the load early.
template <class T>
DEVICE T load_if(bool valid, const void *base, u32 byte_offset, u32 wave_offset = 0) {
#define LOAD_IF(instruction, address_operand, valid_operand, ...)                                  \
    asm volatile("{ .reg .pred p; setp.ne.u32 p, " valid_operand ", 0; @p ld.global." instruction  \
                 ", [" address_operand "]; }"                                                      \
                 : __VA_ARGS__                                                                     \
                 : "l"(hardware::global_address(base) + byte_offset + wave_offset),                \
                   "r"(u32(valid)))
    vec<u32, 4> words = 0;
    if constexpr (sizeof(T) == 1) {
        LOAD_IF("u8 %0", "%1", "%2", "+r"(words[0]));
        return bit_cast<T>(u8(words[0]));
    } else if constexpr (sizeof(T) == 2) {
        LOAD_IF("u16 %0", "%1", "%2", "+r"(words[0]));
        return bit_cast<T>(u16(words[0]));
    } else if constexpr (sizeof(T) == 4) {
        LOAD_IF("u32 %0", "%1", "%2", "+r"(words[0]));
        return bit_cast<T>(u32(words[0]));
    } else if constexpr (sizeof(T) == 8) {
        LOAD_IF("v2.u32 {%0, %1}", "%2", "%3", "+r"(words[0]), "+r"(words[1]));
        return bit_cast<T>(vec<u32, 2>{words[0], words[1]});
    } else {
        LOAD_IF("v4.u32 {%0, %1, %2, %3}", "%4", "%5", "+r"(words[0]), "+r"(words[1]),
                "+r"(words[2]), "+r"(words[3]));
        return bit_cast<T>(words);
    }
#undef LOAD_IF
}

// What this loads is the first to leave the caches, which then keep code and activations.
template <class T> DEVICE T load_once(const char *pointer) {
    u64 address = hardware::global_address(pointer);
    if constexpr (sizeof(T) == 16) {
        vec<u32, 4> words;
        asm volatile("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(address));
        return bit_cast<T>(words);
    } else {
        u64 bits;
        asm volatile("ld.global.cs.u%2 %0, [%1];" : "=l"(bits) : "l"(address), "n"(8 * sizeof(T)));
        T value;
        __builtin_memcpy(&value, &bits, sizeof value);
        return value;
    }
}

// What this loads is the first to leave L2 if `once`. Loads of a word or less take no hint.
template <class T> DEVICE T load_once_if(const char *pointer, bool once) {
    u64 first, normal;
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
    u64 address = hardware::global_address(pointer), policy = once ? first : normal;
    if constexpr (sizeof(T) == 16) {
        vec<u32, 4> words;
        asm volatile("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "l"(address), "l"(policy));
        return bit_cast<T>(words);
    } else if constexpr (sizeof(T) == 8) {
        u64 bits;
        asm volatile("ld.global.L2::cache_hint.u64 %0, [%1], %2;"
                     : "=l"(bits)
                     : "l"(address), "l"(policy));
        return bit_cast<T>(bits);
    } else {
        return *(const T *)pointer;
    }
}

// Lane `8 * n + row` names 16 bytes, which become word `n` of lanes `4 * row` to `4 * row + 3`.
DEVICE vec<u32, 4> load_matrices(const char *lds) {
    vec<u32, 4> words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(hardware::shared_address(lds))
                 : "memory");
    return words;
}

// The same, with each matrix of 8 by 8 halves transposed.
DEVICE vec<u32, 4> load_transposed_matrices(const char *lds) {
    vec<u32, 4> words;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                 : "r"(hardware::shared_address(lds))
                 : "memory");
    return words;
}

// Starts a copy of 16 aligned bytes into LDS, or of zeros unless `valid`.
DEVICE void copy_async16(char *lds, const void *global, bool valid) {
    asm volatile("{ .reg .pred skip; setp.eq.u32 skip, %2, 0; "
                 "cp.async.cg.shared.global [%0], [%1], 16, skip; }"
                 :
                 : "r"(hardware::shared_address(lds)), "l"(hardware::global_address(global)),
                   "r"(u32(valid))
                 : "memory");
}

// Closes the group of copies that this thread has started since the last one.
DEVICE void commit_copies() {
    asm volatile("cp.async.commit_group;" ::: "memory");
}

// Waits for all but this thread's newest PENDING groups. Other threads' need a barrier too.
template <int PENDING> DEVICE void wait_copies() {
    asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
}
