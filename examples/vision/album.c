#include "examples/vision/album.h"

#include <dirent.h>
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "examples/support/array.h"
#include "examples/support/clock.h"
#include "examples/support/hub.h"
#include "examples/vision/picture.h"

/* ---- Listing files ---- */

static void append_path(path_list *list, const char *path) {
    if (list->count == list->capacity) {
        list->capacity = 2 * list->capacity + 16;
        char **larger = realloc((void *)list->paths, list->capacity * sizeof *larger);
        if (!larger) fail("out of memory");
        list->paths = larger;
    }
    size_t size = strlen(path) + 1;
    list->paths[list->count++] = memcpy(zeroed_array(size, 1), path, size);
}

void free_paths(path_list list) {
    for (size_t i = 0; i < list.count; i++)
        free(list.paths[i]);
    free((void *)list.paths);
}

bool is_folder(const char *path) {
    struct stat about;
    return stat(path, &about) == 0 && S_ISDIR(about.st_mode);
}

static bool is_link(const char *path) {
    struct stat about;
    return lstat(path, &about) == 0 && S_ISLNK(about.st_mode);
}

void note_skipped(const char *path, const char *reason) {
    fprintf(stderr, "note: skipped %s: %s\n", path, reason);
}

/* Adds what is directly in the folder to the two lists, sorted by bytes, as these programs set no locale. */
static void list_folder(const char *folder, path_list *files, path_list *folders) {
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0) fail("cannot read the folder %s: %s", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        file_path path = path_in(folder, entries[i]->d_name);
        if (!is_folder(path.text))
            append_path(files, path.text);
        else if (entries[i]->d_name[0] != '.')
            append_path(folders, path.text);
        free(entries[i]);
    }
    free((void *)entries);
}

path_list files_under(const char *folder) {
    path_list files = {0}, folders = {0};
    list_folder(folder, &files, &folders);
    for (size_t i = 0; i < folders.count; i++) {
        if (is_link(folders.paths[i]))
            note_skipped(folders.paths[i], "it is a link to a folder, which could lead in a circle");
        else
            list_folder(folders.paths[i], &files, &folders);
    }
    free_paths(folders);
    return files;
}

/* ---- Reading the classes ---- */

static const double REPORT_INTERVAL = 5; /* seconds */

typedef struct {
    framing frame;
    int held_out_percent;
    int64_t files, files_read, pictures, trained, tested;
    double reported;
    tpn_tensor pixels;
    uint8_t *one_picture;
    int64_t *labels, *train_rows, *test_rows;
} album_reader;

/* Whether the share that is held out, rounded up, grows with this picture of a class. */
static bool is_held_out(int64_t index, int percent) {
    return index > 0 && (index * percent + 99) / 100 > ((index - 1) * percent + 99) / 100;
}

static void keep_picture(album_reader *r, int64_t label, bool held_out) {
    tpn_scope scope = tpn_begin(r->pixels.ctx);
    tpn_write(tpn_select(r->pixels, 0, r->pictures), r->one_picture, frame_bytes(r->frame));
    tpn_end(scope);
    fail_on_error(r->pixels.ctx);
    r->labels[r->pictures] = label;
    if (held_out)
        r->test_rows[r->tested++] = r->pictures++;
    else
        r->train_rows[r->trained++] = r->pictures++;
}

/* Returns how many of the files were pictures. */
static int64_t read_class(album_reader *r, path_list files, int64_t label) {
    int64_t count = 0;
    for (size_t i = 0; i < files.count; i++) {
        const char *obstacle = read_picture(files.paths[i], r->frame, r->one_picture);
        if (obstacle)
            note_skipped(files.paths[i], obstacle);
        else
            keep_picture(r, label, is_held_out(count++, r->held_out_percent));
        r->files_read++;
        if (seconds_now() - r->reported < REPORT_INTERVAL) continue;
        printf("read %lld of %lld files\n", (long long)r->files_read, (long long)r->files);
        fflush(stdout);
        r->reported = seconds_now();
    }
    return count;
}

static void add_class(json_t *classes, const char *folder) {
    if (json_array_append_new(classes, json_string(strrchr(folder, '/') + 1)) != 0)
        fail("the name of the folder %s is not UTF-8, so it cannot name a class", folder);
}

album read_album(tpn_context *ctx, const char *folder, framing f, int held_out_percent) {
    path_list strays = {0}, folders = {0};
    list_folder(folder, &strays, &folders);
    if (folders.count == 0) fail("%s has no subfolders, and needs one for each class", folder);
    for (size_t i = 0; i < strays.count; i++)
        note_skipped(strays.paths[i], "it is not in the folder of a class");

    album_reader r = {.frame = f, .held_out_percent = held_out_percent, .reported = seconds_now()};
    path_list *files = zeroed_array(folders.count, sizeof *files);
    for (size_t i = 0; i < folders.count; i++) {
        files[i] = files_under(folders.paths[i]);
        r.files += (int64_t)files[i].count;
    }
    r.pixels = tpn_zeros(ctx, TPN_U8, TPN_SHAPE(r.files, f.side, f.side, COLOURS));
    fail_on_error(ctx);
    r.one_picture = zeroed_array(frame_bytes(f), 1);
    r.labels = zeroed_array((size_t)r.files, sizeof *r.labels);
    r.train_rows = zeroed_array((size_t)r.files, sizeof *r.train_rows);
    r.test_rows = zeroed_array((size_t)r.files, sizeof *r.test_rows);

    album a = {.classes = json_array()};
    for (size_t i = 0; i < folders.count; i++) {
        if (read_class(&r, files[i], (int64_t)json_array_size(a.classes)) > 0)
            add_class(a.classes, folders.paths[i]);
        else
            note_skipped(folders.paths[i], "it has no pictures");
        free_paths(files[i]);
    }
    if (json_array_size(a.classes) < 2)
        fail("%s needs at least two subfolders with pictures, one for each class", folder);
    a.pixels = tpn_slice(r.pixels, 0, 0, r.pictures, 1);
    a.labels = TPN_FROM(ctx, TPN_SHAPE(r.pictures), r.labels);
    a.train_rows = TPN_FROM(ctx, TPN_SHAPE(r.trained), r.train_rows);
    a.test_rows = TPN_FROM(ctx, TPN_SHAPE(r.tested), r.test_rows);

    free(r.test_rows);
    free(r.train_rows);
    free(r.labels);
    free(r.one_picture);
    free(files);
    free_paths(folders);
    free_paths(strays);
    return a;
}
