#define _GNU_SOURCE          /* realpath */
#define _FILE_OFFSET_BITS 64 /* NOLINT(bugprone-reserved-identifier) */
#include "io/system.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#ifdef _WIN32
#include <io.h>
#include <process.h>
#include <windows.h>

#define FOLDER_MARKS "/\\:"

static char *resolve(const char *path) { return _fullpath(NULL, path, 0); }
static bool is_writable(const char *path) { return _access(path, 2) == 0; }
static bool reach_disk(FILE *file) { return _commit(_fileno(file)) == 0; }
static void set_permissions(FILE *file, unsigned mode) { (void)file, (void)mode; }
static void sync_folder(const char *folder) { (void)folder; }

static FILE *create(const char *path) {
    int descriptor = _open(path, _O_WRONLY | _O_CREAT | _O_EXCL | _O_BINARY, _S_IREAD | _S_IWRITE);
    return descriptor < 0 ? NULL : _fdopen(descriptor, "wb");
}

static bool move_over(const char *from, const char *to) {
    errno = EACCES;
    return MoveFileExA(from, to, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
}
#else
#include <unistd.h>

#define FOLDER_MARKS "/"

static char *resolve(const char *path) { return realpath(path, NULL); }
static bool is_writable(const char *path) { return access(path, W_OK) == 0; }
static bool reach_disk(FILE *file) { return fsync(fileno(file)) == 0 || errno == EINVAL; }
static void set_permissions(FILE *file, unsigned mode) { (void)fchmod(fileno(file), (mode_t)mode); }
static FILE *create(const char *path) { return fopen(path, "wbx"); }
static bool move_over(const char *from, const char *to) { return rename(from, to) == 0; }

/* Makes the rename outlast a power cut, where the file system can. */
static void sync_folder(const char *folder) {
    int descriptor = open(*folder ? folder : ".", O_RDONLY);
    if (descriptor < 0) return;
    (void)fsync(descriptor);
    (void)close(descriptor);
}
#endif

static bool is_regular(const struct stat *status) { return (status->st_mode & S_IFMT) == S_IFREG; }

uint64_t tpn_file_size(FILE *file) {
    struct stat status;
    return fstat(fileno(file), &status) == 0 && is_regular(&status) ? (uint64_t)status.st_size : 0;
}

static size_t folder_length(const char *path) {
    size_t length = strlen(path);
    while (length > 0 && !strchr(FOLDER_MARKS, path[length - 1]))
        length--;
    return length;
}

/* The first free name, as other threads may be saving in the same folder. */
static void create_temporary(replacement *r) {
    enum { NAME_SIZE = 48, ATTEMPTS = 10000 };
    size_t folder = folder_length(r->target);
    r->temporary = malloc(folder + NAME_SIZE);
    if (!r->temporary) return;
    memcpy(r->temporary, r->target, folder);
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        (void)snprintf(r->temporary + folder, NAME_SIZE, "tapeline-%ld-%d.tmp", (long)getpid(), attempt);
        r->file = create(r->temporary);
        if (r->file || errno != EEXIST) return;
    }
}

bool tpn_begin_replacement(replacement *r, const char *path) {
    *r = (replacement){0};
    struct stat old;
    bool exists = stat(path, &old) == 0;
    if (exists && !is_regular(&old)) {
        r->file = fopen(path, "wb");
        return r->file;
    }
    if (exists && !is_writable(path)) return false;
    r->target = exists ? resolve(path) : strdup(path); /* a link goes on naming its file */
    if (r->target) create_temporary(r);
    if (r->file && exists) set_permissions(r->file, old.st_mode & 0777U);
    return r->file;
}

bool tpn_end_replacement(replacement *r, bool keep) {
    bool whole = keep && r->file && fflush(r->file) == 0 && (!r->temporary || reach_disk(r->file));
    int cause = errno;
    if (r->file && fclose(r->file) != 0 && whole) whole = false, cause = errno;
    if (whole && r->temporary && !move_over(r->temporary, r->target)) whole = false, cause = errno;

    if (whole && r->temporary) {
        r->target[folder_length(r->target)] = '\0';
        sync_folder(r->target);
    } else if (r->file && r->temporary) {
        (void)remove(r->temporary);
    }
    free(r->target);
    free(r->temporary);
    errno = cause;
    return whole;
}
