# shellcheck disable=SC2034 shell=bash
# What the scripts share: installing packages, and building. Source it; $BUILD_DIR moves the build folder.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
build=${BUILD_DIR:-$root/build}
toolchain=(gcc libc6-dev meson ninja-build pkg-config zlib1g-dev libjansson-dev)
hub_client=huggingface_hub==2.8.0

say() { printf '%s\n' "$*" >&2; }
die() { say "$*"; exit 1; }
runs() { command -v "$1" >/dev/null; }

# Whether what a Debian package provides is here, however it came.
have() {
    case $1 in
    gcc) local compiler=${CC:-cc} && runs "${compiler%% *}" ;;
    libc6-dev) ${CC:-cc} -E -x c - <<<'#include <stdio.h>' ;;
    git | meson | pkg-config) runs "$1" ;;
    ninja-build) runs ninja ;;
    zlib1g-dev) pkg-config --exists zlib ;;
    libjansson-dev) pkg-config --exists jansson ;;
    check) pkg-config --exists check ;;
    libpcre2-dev) pkg-config --exists libpcre2-8 ;;
    libstb-dev) pkg-config --exists stb ;;
    libopenblas0) pkg-config --exists openblas || [[ $(PATH=$PATH:/sbin ldconfig -p) == *libopenblas.so* ]] ;;
    dataset-fashion-mnist) [ -d /usr/share/datasets/fashion-mnist ] ;;
    python3-venv) python3 -c 'import ensurepip' ;;
    *) [ "$(dpkg-query --show --showformat='${db:Status-Status}' "$1")" = installed ] ;;
    esac >/dev/null 2>&1
}

# need PACKAGE...: installs those that are missing. Touches the network only if one is.
need() {
    local package missing=() as_root=()
    for package; do have "$package" || missing+=("$package"); done
    ((${#missing[@]})) || return 0

    runs apt-get || die "Install what Debian calls these packages, then run this again: ${missing[*]}"
    # OpenBLAS only adds speed, so it comes along but is never the reason for an install.
    have libopenblas0 || missing+=(libopenblas0)
    if ((EUID != 0)); then
        runs sudo || die "As root, run: apt-get install ${missing[*]}"
        as_root=(sudo)
    fi
    say "Installing ${missing[*]}"
    local apt=("${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq -o Dpkg::Use-Pty=0)
    "${apt[@]}" update >&2 || say "Could not update the package lists; trying with the old ones."
    "${apt[@]}" install --yes --no-install-recommends "${missing[@]}" >/dev/null ||
        die "Could not install ${missing[*]}"
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
    local output
    output=$("$@" 2>&1) || die "$output"
}

# configure FOLDER OPTION...: sets a build folder up, or brings these options into one that is there.
configure() {
    local folder=$1
    shift
    if [ ! -f "$folder/build.ninja" ]; then
        quietly meson setup "$folder" "$root" "$@"
    elif grep -qsxF -- "$*" "$folder/options-given"; then
        return 0 # meson would take seconds to find that nothing has changed
    else
        quietly meson configure "$folder" "$@"
    fi
    echo "$*" >>"$folder/options-given"
}

# compile FOLDER [TARGET...]: shows progress on a terminal, and elsewhere only a failure.
compile() {
    say "Building in $1"
    if [ -t 2 ]; then ninja -C "$@" >&2; else quietly ninja -C "$@"; fi
}

# python_env FOLDER REQUIREMENT...: a virtual environment that holds these.
python_env() {
    local folder=$1
    shift
    [ "$(cat "$folder/requirements" 2>/dev/null)" != "$*" ] || return 0
    need python3-venv
    say "Installing $* into $folder"
    python3 -m venv "$folder"
    "$folder/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2
    echo "$*" >"$folder/requirements"
}

# has_modules PYTHON MODULE...
has_modules() {
    "$1" -c 'import importlib.util as u, sys; exit(not all(map(u.find_spec, sys.argv[1:])))' "${@:2}" 2>/dev/null
}

# configure_with_pretrained FOLDER OPTION...: configure, with what the examples for pretrained models need.
configure_with_pretrained() {
    need "${toolchain[@]}" libpcre2-dev libstb-dev
    configure "$@"
    { grep -q examples/language_model "$1/build.ninja" && grep -q examples/image_classifier "$1/build.ninja"; } ||
        quietly meson setup --reconfigure "$1" "$root"
}

# find_python MODULE...: sets `python` to $PYTHON, or to python3 if it has these, or else installs PyTorch
# and the benchmark's other peers.
find_python() {
    python=${PYTHON:-python3}
    ! has_modules "$python" "$@" || return 0
    [ -z "${PYTHON:-}" ] || die "PYTHON is $PYTHON, which does not run or lacks one of: $*"
    python_env "$build/torch-env" torch==2.16.0 numpy==2.4.6 scipy==1.17.1 safetensors==0.8.0 \
        jax==0.10.2 jaxlib==0.10.2 casadi==3.8.2 mpmath==1.3.0 \
        "$hub_client" transformers==5.27.1 peft==0.22.0 timm==1.0.32 torchvision==0.29.2 pillow==13.0.0
    python=$build/torch-env/bin/python
}
