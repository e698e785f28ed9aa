/* Saving replaces a file whole or not at all. */
#define _POSIX_C_SOURCE 200809L
#include "tests/io/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *new_folder(void) {
    const char *path = write_file(zeroed(0));
    expect(remove(path) == 0 && mkdir(path, 0700) == 0);
    return path;
}

static const char *inside(const char *folder, const char *name) {
    char *path = scratch(FILENAME_MAX, 1);
    (void)snprintf(path, FILENAME_MAX, "%s/%s", folder, name);
    return path;
}

/* Returns how many files it held. */
static int remove_folder(const char *folder) {
    int count = 0;
    DIR *listing = opendir(folder);
    expect(listing != NULL);
    for (const struct dirent *file = NULL; (file = readdir(listing));)
        count += unlink(inside(folder, file->d_name)) == 0;
    expect(closedir(listing) == 0 && rmdir(folder) == 0);
    return count;
}

static void die(int signal_number) {
    (void)signal_number;
    (void)raise(SIGKILL);
}

/* Saves in a process whose files stop growing at a size, as on a full disk, and that the handler may then
 * kill. Returns how it ended. */
static int save_up_to(rlim_t size, void (*handler)(int), tpn_tensor t, const char *path) {
    if (fork() == 0) {
        (void)signal(SIGXFSZ, handler);
        setrlimit(RLIMIT_FSIZE, &(struct rlimit){size, size});
        _exit((int)tpn_save_npy(t, path));
    }
    int ending = 0;
    expect(wait(&ending) > 0);
    return ending;
}

CPU_TEST_EACH(a_full_disk_or_a_kill_leaves_the_old_file_whole, 2) {
    const char *folder = new_folder(), *path = inside(folder, "model.npy");
    tpn_tensor large = counting(TPN_F32, TPN_SHAPE(5000));
    const rlim_t sizes[] = {0, 100, 10000, tpn_encode_npy(large).size - 1};
    tpn_save_npy(F32(1, 2), path);
    for (int i = 0; i < COUNT(sizes); i++) {
        int ending = save_up_to(sizes[i], _i ? die : SIG_IGN, large, path);
        expect(_i ? WIFSIGNALED(ending) : WEXITSTATUS(ending) == TPN_ERROR_FILE);
        expect_values(tpn_load_npy(ctx, path), 1, 2);
    }
    tpn_save_npy(large, path);
    expect_same_bits(tpn_load_npy(ctx, path), large);
    expect(remove_folder(folder) == 1 + _i * COUNT(sizes)); /* only a kill leaves its temporary file */
}

TEST(an_error_that_only_the_device_has_seen_saves_nothing) {
    const char *folder = new_folder(), *path = inside(folder, "model.npy");
    tpn_tensor t = F32(1, 2);
    tpn_save_npy(F32(3), path);
    tpn_take(t, 0, I64(5));
    expect_refused(tpn_save_npy(t, path), TPN_ERROR_INDEX, "take");
    expect_values(tpn_load_npy(ctx, path), 3);
    expect(remove_folder(folder) == 1);
}

TEST(a_link_and_the_permissions_stay) {
    const char *folder = new_folder(), *path = inside(folder, "model.npy"), *link = inside(folder, "latest");
    tpn_save_npy(F32(1), path);
    expect(chmod(path, 0640) == 0 && symlink("model.npy", link) == 0);
    tpn_save_npy(F32(2), link);
    expect_values(tpn_load_npy(ctx, path), 2);
    struct stat status;
    expect(stat(path, &status) == 0 && (status.st_mode & 0777) == 0640);
    expect(remove_folder(folder) == 2);
}

TEST(links_to_a_new_file_stay) {
    const char *folder = new_folder(), *other = new_folder(), *link = inside(folder, "latest");
    expect(symlink(inside(other, "next"), link) == 0 && symlink("model.npy", inside(other, "next")) == 0);
    tpn_save_npy(F32(2), link);
    expect_values(tpn_load_npy(ctx, inside(other, "model.npy")), 2);
    expect_values(tpn_load_npy(ctx, link), 2);

    const char *loop = inside(folder, "loop"), *astray = inside(folder, "astray");
    expect(symlink("loop", loop) == 0 && symlink("no/such.npy", astray) == 0);
    expect_refused(tpn_save_npy(F32(1), loop), TPN_ERROR_FILE, "cannot write");
    expect_refused(tpn_save_npy(F32(1), astray), TPN_ERROR_FILE, "cannot write");
    expect(remove_folder(folder) == 3 && remove_folder(other) == 2);
}

/* Only root can give the file away first. For others it is their own. */
TEST(the_owner_and_the_group_stay) {
    const char *path = write_file(zeroed(0));
    if (geteuid() == 0) expect(chown(path, 1234, 5678) == 0);
    struct stat before = {0}, after = {0};
    expect(stat(path, &before) == 0 && tpn_save_npy(F32(1), path) == TPN_OK && stat(path, &after) == 0);
    expect(after.st_uid == before.st_uid && after.st_gid == before.st_gid && after.st_size > 0);
    expect(remove(path) == 0);
}

TEST(a_pipe_is_written_to_and_not_replaced) {
    const char *folder = new_folder(), *path = inside(folder, "pipe");
    expect(mkfifo(path, 0600) == 0);
    int reader = open(path, O_RDONLY | O_NONBLOCK);
    tpn_save_npy(F32(4), path);
    bytes buffer = zeroed(1000);
    ssize_t size = read(reader, buffer.at, buffer.size);
    expect(size > 0 && close(reader) == 0);
    expect_values(tpn_decode_npy(ctx, buffer.at, (size_t)size), 4);
    expect(remove_folder(folder) == 1);
}

TEST(names_a_path_that_it_cannot_write) {
    const char *folder = new_folder();
    expect_refused(tpn_save_npy(F32(1), inside(folder, "no/such.npy")), TPN_ERROR_FILE, "save_npy",
                   "no/such.npy", "cannot write");
    expect_refused(tpn_save_npy(F32(1), folder), TPN_ERROR_FILE, "cannot write");
    expect_refused(tpn_save_npy(F32(1), NULL), TPN_ERROR_ARGUMENT, "NULL");
    expect(remove_folder(folder) == 0);
}
