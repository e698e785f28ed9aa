/* Large matrix products by OpenBLAS, which is loaded on first need. */
#include "backends/cpu/product.h"

bool tpn_blas_product(cpu_device *cpu, const product *p) {
    (void)cpu, (void)p;
    return false;
}

void tpn_close_blas(cpu_device *cpu) { (void)cpu; }
