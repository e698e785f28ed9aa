/* Loads, runs and unloads the plugin that is its argument. A thread that is left would run unmapped code. */
#include "host.h"

#include <dlfcn.h>
#include <stdbool.h>

int main(int argc, char **argv) {
    require(argc == 2);
#ifdef __SANITIZE_THREAD__
    const long own_threads = 2;
#else
    const long own_threads = 1;
#endif
    const int thread_counts[] = {2, 0, 5};
    for (int i = 0; i < 3; i++) {
        void *plugin = dlopen(argv[1], RTLD_NOW);
        require(plugin);
        union {
            void *address;
            bool (*call)(int threads);
        } run = {dlsym(plugin, "run_plugin")};
        require(run.address && run.call(thread_counts[i]));
        require(dlclose(plugin) == 0);
        require(!dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD));
        require(comes_to_threads(own_threads));
    }
    return EXIT_SUCCESS;
}
