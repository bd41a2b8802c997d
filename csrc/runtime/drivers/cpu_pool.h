/* The threads that share the blocks of a kernel on the CPU. */
#ifndef GFXPACK_CPU_POOL_H
#define GFXPACK_CPU_POOL_H

#include <stdbool.h>
#include <stdint.h>

enum { CPU_MOST_THREADS = 256, CPU_SCRATCH_BYTES = 1 << 20 };

/* One image serves every operating system, so it has one calling convention. */
#ifdef __x86_64__
#define CPU_KERNEL_ABI __attribute__((sysv_abi))
#else
#define CPU_KERNEL_ABI
#endif

/* Runs the blocks from `first` up to `end`, with scratch memory that no other thread uses. */
typedef CPU_KERNEL_ABI void (*cpu_kernel)(void *const *arguments, uint32_t first, uint32_t end,
                                          void *scratch);

typedef struct cpu_pool cpu_pool;

/* `threads` counts the caller's. There are fewer if the system allows no more. NULL: no memory. */
cpu_pool *cpu_pool_create(unsigned threads);
void cpu_pool_destroy(cpu_pool *pool);

/* Returns once all blocks have run, or false without memory. Any number of threads may call it
 * at once: one gets the pool's help, and the others work alone. */
bool cpu_pool_run(cpu_pool *pool, cpu_kernel kernel, void *const *arguments, uint32_t blocks);

#endif
