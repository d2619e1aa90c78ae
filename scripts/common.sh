# Shared by scripts/run, scripts/test and .ci/run, which set $root first.
# Everything here writes to standard error, so that standard output holds only results.

build_packages=(g++ cmake ninja-build libfmt-dev nlohmann-json3-dev libcli11-dev libprotozero-dev
  libxxhash-dev libcurl4 ca-certificates)
# Any of Debian's packages of libcurl's headers will do, and installing one removes the others.
compgen -G '/usr/include/*/curl/curl.h' >/dev/null || build_packages+=(libcurl4-openssl-dev)

# Lists those of the given Debian packages that are not installed. One that another package
# provides counts as installed: libcurl4 has become libcurl4t64.
missing_packages() {
  local installed package
  installed=$(dpkg-query -W -f='${db:Status-Status} ${Package}, ${Provides},\n' | grep '^installed')
  for package in "$@"; do
    [[ $installed == *" $package"[,\ ]* ]] || echo "$package"
  done
}

as_root() {
  if ((EUID == 0)); then
    "$@"
  elif command -v sudo >/dev/null; then
    sudo "$@"
  else
    echo "error: installing packages needs root, and sudo is not installed" >&2
    echo " help: run as root: $*" >&2
    exit 1
  fi
}

install_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "ridgeline: not Debian or Ubuntu; assuming that the equivalents are installed: $*" >&2
    return
  fi
  local missing
  mapfile -t missing < <(missing_packages "$@")
  ((${#missing[@]} > 0)) || return 0
  echo "ridgeline: installing ${missing[*]}" >&2
  # One unreachable third-party source fails the update without affecting these packages.
  as_root apt-get update -qq >&2 </dev/null || true
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    -o DPkg::Lock::Timeout=120 "${missing[@]}" >&2 </dev/null
}

# Debian's package of dagre depends on Node.js and some 200 others, and the build needs one file of
# it. Where that cannot be had, CMake downloads it.
provide_dagre() {
  local file=share/nodejs/dagre/dist/dagre.min.js scratch
  if [[ -f /usr/$file || -f /usr/local/$file ]] || ! command -v apt-get >/dev/null; then return; fi
  echo "ridgeline: installing /usr/local/$file" >&2
  scratch=$(mktemp -d)
  download() { (cd "$scratch" && apt-get download -qq node-dagre-layout 2>/dev/null </dev/null); }
  if download || { as_root apt-get update -qq >&2 </dev/null || true; download; }; then
    dpkg-deb --extract "$scratch"/*.deb "$scratch"
    [[ ! -f $scratch/usr/$file ]] || as_root install -D -m 644 "$scratch/usr/$file" "/usr/local/$file"
  fi
  rm -rf "$scratch"
}

# Installs all that the build needs, and these packages besides.
prepare_build() {
  install_packages "${build_packages[@]}" "$@"
  provide_dagre
}

# Installs packages from conda-forge in a folder that every checkout shares, and prints its path.
# It fails if there is no micromamba, or if that does.
conda_package() {
  command -v micromamba >/dev/null || return 1
  local name=$1 prefix=${XDG_CACHE_HOME:-$HOME/.cache}/ridgeline/$1
  shift
  mkdir -p "${prefix%/*}"
  (
    if command -v flock >/dev/null; then flock 8; fi
    [[ ! -f $prefix/.complete ]] || exit 0
    echo "ridgeline: installing $name in $prefix" >&2
    rm -rf "$prefix"
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
      "$@" >&2 </dev/null && touch "$prefix/.complete"
  ) 8>"$prefix.lock" || echo "ridgeline: micromamba could not install $name" >&2
  [[ -f $prefix/.complete ]] && echo "$prefix"
}

# Unless ONNXRUNTIME_ROOT is set, exports it for conda-forge's CPU build. With no micromamba it does
# nothing, and ridgeline::runtime may be left out.
provide_onnxruntime() {
  [[ -z ${ONNXRUNTIME_ROOT:-} ]] || return 0
  local prefix
  prefix=$(conda_package onnxruntime-1.24.2 "onnxruntime-cpp=1.24.2=*_cpu") || return 0
  export ONNXRUNTIME_ROOT=$prefix
}

# Likewise LLAMA_SERVER, for the tests that start llama.cpp. They skip without it.
provide_llama_cpp() {
  [[ -z ${LLAMA_SERVER:-} ]] || return 0
  local prefix
  prefix=$(conda_package llama.cpp-9222 "llama.cpp=9222=cpu*") || return 0
  export LLAMA_SERVER=$prefix/bin/llama-server
}

cores() { nproc 2>/dev/null || getconf _NPROCESSORS_ONLN; }

# CMake refuses a cache that was made for another folder, as after moving or copying the checkout.
forget_moved_build() {
  local cache=$root/build/CMakeCache.txt
  if [[ -f $cache ]] && ! grep -qxF "CMAKE_HOME_DIRECTORY:INTERNAL=$root" "$cache"; then
    rm -rf "$root"/build/{CMakeCache.txt,CMakeFiles,build.ninja,venv,wheel,sanitize,oldest,tidy,fuzz,browser}
  fi
}

# Waits until no other script is building. `exec 9>&-` lets the next one in.
lock_build() {
  mkdir -p "$root/build"
  exec 9>"$root/build/.lock"
  if command -v flock >/dev/null; then flock 9; fi
}
