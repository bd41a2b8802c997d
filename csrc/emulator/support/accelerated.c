#include "accelerated.h"

#include "../../common/host.h"

bool use_avx2;

__attribute__((constructor)) static void detect_cpu(void) {
    use_avx2 = host_has_avx2();
}
