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

typedef struct _stat64 file_status;

/* The path as UTF-16, for the caller to free; or NULL. */
static wchar_t *widen(const char *path) {
    UINT page = MultiByteToWideChar(CP_UTF8, MB_ERR_INVALID_CHARS, path, -1, NULL, 0) ? CP_UTF8 : CP_ACP;
    size_t size = strlen(path) + 1;
    wchar_t *wide = calloc(size, sizeof *wide);
    if (wide) MultiByteToWideChar(page, 0, path, -1, wide, (int)size);
    return wide;
}

static FILE *open_file(const char *path, int flags, const char *mode) {
    wchar_t *wide = widen(path);
    int descriptor = wide ? _wopen(wide, flags | _O_BINARY, _S_IREAD | _S_IWRITE) : -1;
    free(wide);
    FILE *file = descriptor < 0 ? NULL : _fdopen(descriptor, mode);
    if (!file && descriptor >= 0) _close(descriptor);
    return file;
}

FILE *tpn_open_to_read(const char *path) { return open_file(path, _O_RDONLY, "rb"); }
static FILE *open_to_write(const char *path) { return open_file(path, _O_WRONLY, "wb"); }
static FILE *create(const char *path) { return open_file(path, _O_WRONLY | _O_CREAT | _O_EXCL, "wb"); }

static bool get_status(const char *path, file_status *status) {
    wchar_t *wide = widen(path);
    bool found = wide && _wstat64(wide, status) == 0;
    free(wide);
    return found;
}

static bool is_writable(const char *path) {
    wchar_t *wide = widen(path);
    bool writable = wide && _waccess(wide, 2) == 0;
    free(wide);
    return writable;
}

static void remove_file(const char *path) {
    wchar_t *wide = widen(path);
    if (wide) (void)_wremove(wide);
    free(wide);
}

static bool move_over(const char *from, const char *to) {
    wchar_t *wide_from = widen(from), *wide_to = widen(to);
    bool moved = wide_from && wide_to &&
                 MoveFileExW(wide_from, wide_to, MOVEFILE_REPLACE_EXISTING | MOVEFILE_WRITE_THROUGH);
    free(wide_from);
    free(wide_to);
    errno = EACCES;
    return moved;
}

/* In UTF-8, where no byte of a letter can pass for a backslash. */
static char *find_target(const char *path, bool exists) {
    (void)exists;
    wchar_t *wide = widen(path), *full = wide ? _wfullpath(NULL, wide, 0) : NULL;
    size_t size = full ? 3 * wcslen(full) + 1 : 0;
    char *target = full ? calloc(size, 1) : NULL;
    if (target) WideCharToMultiByte(CP_UTF8, 0, full, -1, target, (int)size, NULL, NULL);
    free(wide);
    free(full);
    return target;
}

static bool reach_disk(FILE *file) { return _commit(_fileno(file)) == 0; }
static void inherit_access(FILE *file, const file_status *old) { (void)file, (void)old; }
static void sync_folder(const char *folder) { (void)folder; }
#else
#include <unistd.h>

#define FOLDER_MARKS "/"

typedef struct stat file_status;

FILE *tpn_open_to_read(const char *path) { return fopen(path, "rb"); }
static FILE *open_to_write(const char *path) { return fopen(path, "wb"); }
static FILE *create(const char *path) { return fopen(path, "wbx"); }
static bool get_status(const char *path, file_status *status) { return stat(path, status) == 0; }
static bool is_writable(const char *path) { return access(path, W_OK) == 0; }
static void remove_file(const char *path) { (void)remove(path); }
static bool move_over(const char *from, const char *to) { return rename(from, to) == 0; }
static bool reach_disk(FILE *file) { return fsync(fileno(file)) == 0 || errno == EINVAL; }

/* The name at the end of any links. realpath gives it only for a file that exists. */
static char *find_target(const char *path, bool exists) {
    enum { MOST_LINKS = 40 };
    if (exists) return realpath(path, NULL);
    char *target = errno == ENOENT ? strdup(path) : NULL; /* not for a loop, or a link that is forbidden */
    for (int links = 0; target && links < MOST_LINKS; links++) {
        size_t folder = tpn_folder_length(target);
        char *next = calloc(folder + FILENAME_MAX + 1, 1);
        if (next && readlink(target, next + folder, FILENAME_MAX) < 0) {
            free(next);
            break;
        }
        if (next && next[folder] == '/')
            memmove(next, next + folder, FILENAME_MAX + 1);
        else if (next)
            memcpy(next, target, folder);
        free(target);
        target = next;
    }
    return target;
}

/* Only root may give a file away, but a member of its group may keep that. */
static void inherit_access(FILE *file, const file_status *old) {
    (void)fchmod(fileno(file), old->st_mode & 0777U);
    if (fchown(fileno(file), old->st_uid, old->st_gid) != 0)
        (void)!fchown(fileno(file), (uid_t)-1, old->st_gid);
}

/* Makes the rename outlast a power cut, where the file system can. */
static void sync_folder(const char *folder) {
    int descriptor = open(*folder ? folder : ".", O_RDONLY);
    if (descriptor < 0) return;
    (void)fsync(descriptor);
    (void)close(descriptor);
}
#endif

static bool is_regular(unsigned mode) { return (mode & S_IFMT) == S_IFREG; }

uint64_t tpn_file_size(FILE *file) {
    struct stat status;
    return fstat(fileno(file), &status) == 0 && is_regular(status.st_mode) ? (uint64_t)status.st_size : 0;
}

size_t tpn_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length > 0 && !strchr(FOLDER_MARKS, path[length - 1]))
        length--;
    return length;
}

/* The first free name, as other threads may be saving in the same folder. */
static void create_temporary(replacement *r) {
    enum { NAME_SIZE = 48, ATTEMPTS = 10000 };
    size_t folder = tpn_folder_length(r->target);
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
    file_status old;
    bool exists = get_status(path, &old);
    if (exists && !is_regular(old.st_mode)) {
        r->file = open_to_write(path);
        return r->file;
    }
    if (exists && !is_writable(path)) return false;
    r->target = find_target(path, exists);
    if (r->target) create_temporary(r);
    if (r->file && exists) inherit_access(r->file, &old);
    return r->file;
}

bool tpn_end_replacement(replacement *r, bool keep) {
    bool whole = keep && r->file && fflush(r->file) == 0 && (!r->temporary || reach_disk(r->file));
    int cause = errno;
    if (r->file && fclose(r->file) != 0 && whole) whole = false, cause = errno;
    if (whole && r->temporary && !move_over(r->temporary, r->target)) whole = false, cause = errno;

    if (whole && r->temporary) {
        r->target[tpn_folder_length(r->target)] = '\0';
        sync_folder(r->target);
    } else if (r->file && r->temporary) {
        remove_file(r->temporary);
    }
    free(r->target);
    free(r->temporary);
    errno = cause;
    return whole;
}
