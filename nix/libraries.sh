# shellcheck shell=bash disable=SC2154
# Lets wheels load under Nix's Python. Sourced with $cache, $coreutils and $runtime (libstdc++, libgcc_s, libz) set.

find_driver() {
    local folder
    for folder in ${BALD_KIT_DRIVER_DIR:+"$BALD_KIT_DRIVER_DIR"} /run/opengl-driver/lib /usr/lib/wsl/lib \
        /usr/local/nvidia/lib64 /usr/lib/{x86_64,aarch64}-linux-gnu /usr/lib64 /usr/lib; do
        if [[ -e $folder/libcuda.so.1 ]]; then
            "$coreutils/realpath" "$folder"
            return
        fi
    done
}

# Only the driver's files are linked: the folder that holds them usually holds the host's glibc too.
# The links are kept by driver, since a cluster's nodes share a home and may not share a version.
link_driver() {
    local real links library
    real=$("$coreutils/realpath" "$1/libcuda.so.1")
    links=$cache/driver/${real//[^A-Za-z0-9.]/_}
    "$coreutils/mkdir" -p "$links"
    for library in "$1"/libcuda.so* "$1"/libnvidia-*.so* "$1"/libdxcore.so; do # the last is WSL's way to the GPU
        if [[ -e $library && ! -e $links/${library##*/} ]]; then
            "$coreutils/ln" -sf "$library" "$links"
        fi
    done
    export TRITON_LIBCUDA_PATH=$links LD_LIBRARY_PATH=$LD_LIBRARY_PATH:$links
}

# The caller's value is dropped, as it names libraries built for the host's glibc.
export LD_LIBRARY_PATH=$runtime
driver=$(find_driver)
if [[ -n $driver ]]; then
    link_driver "$driver"
fi
