/* The linker puts this in front of a release's register_test_. It drops the tests that TPN_LEFT_OUT names, by
 * their own name or by their file's, with a space on each side. */
#include <check.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void registration(const TTest *test, int count, bool cpu, bool cuda);
registration original __asm__("__real_register_test_"), filtered __asm__("__wrap_register_test_");

/* Stands for every function that the library does not export. */
void hidden_function(void);
void hidden_function(void) {
    (void)fputs("A test calls a hidden function, so it belongs in not_public.txt.\n", stderr);
    abort();
}

static bool is_left_out(const char *name) {
    const char *list = getenv("TPN_LEFT_OUT");
    char entry[256];
    (void)snprintf(entry, sizeof entry, " %s ", name);
    return list && strstr(list, entry);
}

void filtered(const TTest *test, int count, bool cpu, bool cuda) {
    if (!is_left_out(test->name) && !is_left_out(strstr(test->file, "tests/")))
        original(test, count, cpu, cuda);
}
