/* The kernels of hand-made bundles. They compile for GPUs, and into the mock driver.
 * Each works on int32, with one thread for each of the `block[1]` elements. */
#if defined(__AMDGCN__)
#define KERNEL extern "C" __attribute__((global)) void
#define ELEMENT (int)(__builtin_amdgcn_workgroup_id_x() * 64 + __builtin_amdgcn_workitem_id_x())
#elif defined(__NVPTX__)
#define KERNEL extern "C" __attribute__((global)) void
#define ELEMENT (__nvvm_read_ptx_sreg_ctaid_x() * 64 + __nvvm_read_ptx_sreg_tid_x())
#elif defined(ONLY) /* For the target "cpu", as members of a structure that has ELEMENT. */
#define KERNEL void
#else
#define KERNEL static void
static _Thread_local int ELEMENT;
#endif

#if !defined(ONLY) || ONLY == 0
KERNEL add(int *block, int *left, int *right, int *sum) {
    if (ELEMENT < block[1]) sum[ELEMENT] = left[ELEMENT] + right[ELEMENT];
}
#endif

#if !defined(ONLY) || ONLY == 1
/* The table has ten rows. An index past them is stored as the error word, less nine. */
KERNEL look_up(int *block, int *table, int *indices, int *found) {
    if (ELEMENT >= block[1]) return;
    int index = indices[ELEMENT];
    if (index < 10)
        found[ELEMENT] = table[index];
    else
        block[0] = index - 9;
}
#endif

#if !defined(ONLY) || ONLY == 2
/* Puts the elements after the `block[2]` that the cache has, and gives each plus the cache's first.
 */
KERNEL append(int *block, int *fresh, int *cache, int *sums) {
    if (ELEMENT >= block[1]) return;
    cache[block[2] + ELEMENT] = fresh[ELEMENT];
    sums[ELEMENT] = fresh[ELEMENT] + (block[2] ? cache[0] : 0);
}
#endif
