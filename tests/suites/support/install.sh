# shellcheck shell=bash
# Installs what tests, benchmarks and CI need, once, into BOOTSEAL_TEST_CACHE.

if [ "$(id -u)" != 0 ]; then
    echo "error: this installs packages and makes namespaces, so it needs root" >&2
    exit 1
fi
export BOOTSEAL_TEST_CACHE=${BOOTSEAL_TEST_CACHE:-/var/cache/bootseal-tests}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
export PYTHONDONTWRITEBYTECODE=1
mkdir -p "$BOOTSEAL_TEST_CACHE"

# need_debian PACKAGE...
need_debian() {
    if [ "$(dpkg-query -Wf '${db:Status-Status}\n' "$@" 2>/dev/null | grep -cx installed)" != $# ]; then
        apt-get update -qq
        DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends "$@" >/dev/null
    fi
}

# need_venv NAME PIP_ARGUMENT...: sets $venv
need_venv() {
    venv=$BOOTSEAL_TEST_CACHE/$1
    shift
    local wanted
    wanted=$(for argument; do cat -- "$argument" 2>/dev/null || echo "$argument"; done)
    if [ "$(cat "$venv/wanted" 2>/dev/null)" != "$wanted" ]; then
        python3.15 -V >/dev/null 2>&1 || need_conda interpreter python=3.15
        python3.15 -m venv --clear "$venv"
        "$venv/bin/pip" install --quiet "$@"
        echo "$wanted" >"$venv/wanted"
    fi
}

need_ansible() {
    need_venv ansible ansible-core==2.22.1
    export BOOTSEAL_TEST_ANSIBLE=$venv/bin/ansible-playbook
}

# Puts pytest and the Python linters on the PATH.
need_python() {
    need_debian iproute2
    need_venv python -r tests/suites/requirements.txt
    PATH=$venv/bin:$PATH
}

# need_conda NAME PACKAGE...: installs from conda-forge, and puts the programs on the PATH
need_conda() {
    local prefix=$BOOTSEAL_TEST_CACHE/$1
    shift
    if [ "$(cat "$prefix/wanted" 2>/dev/null)" != "$*" ]; then
        command -v micromamba >/dev/null || {
            echo "error: install micromamba, which fetches $*" >&2
            exit 1
        }
        rm -rf "$prefix"
        micromamba create --quiet --yes --prefix "$prefix" --override-channels -c conda-forge "$@"
        echo "$*" >"$prefix/wanted"
    fi
    PATH=$PATH:$prefix/bin
}

# An older Go fetches the one that a go.mod asks for.
need_go_itself() {
    command -v go >/dev/null || need_conda go go-nocgo=1.26
}

# need_go NAME MODULE@VERSION PACKAGE...: builds programs of a Go module with the dependencies that
# it pins, into NAME/bin, and keeps its source in NAME/source
need_go() {
    local folder=$BOOTSEAL_TEST_CACHE/$1 module=$2 package
    shift 2
    [ "$(cat "$folder/wanted" 2>/dev/null)" != "$module $*" ] || return 0
    need_go_itself
    rm -rf "$folder"
    mkdir -p "$folder/bin"
    go mod download "$module"
    cp -r --no-preserve=mode "$(go env GOMODCACHE)/$module" "$folder/source"
    (
        cd "$folder/source" || exit
        # `go install` refuses a module that names a nested one by its folder, as Cluster API does.
        sed -i -E "s|(\S+) => \./\S+|\1 => \1 ${module#*@}|" go.mod
        for package; do
            go build -mod=mod -gcflags='all=-l -dwarf=false' -ldflags='-s -w' \
                -o "../bin/${package%=*}" "./${package#*=}"
        done
    )
    echo "$module $*" >"$folder/wanted"
}

# Cluster API, clusterctl and the Azure provider.
need_providers() {
    need_go capi sigs.k8s.io/cluster-api@v1.14.2 \
        core=core bootstrap=bootstrap/kubeadm control-plane=controlplane/kubeadm clusterctl=cmd/clusterctl
    need_go capz sigs.k8s.io/cluster-api-provider-azure@v1.26.0 azure=.
}

# need_roots NAME "SUITE..." [PACKAGE...]: Debian with cloud-init, as a folder for each suite
need_roots() {
    need_debian mmdebstrap debian-archive-keyring openssh-client openssl e2fsprogs
    local roots=$BOOTSEAL_TEST_CACHE/$1 suites=$2 wanted suite build builds=()
    shift 2
    wanted="$suites $* $(cat tests/suites/support/{build-image,readdress.py,addresses.py} | sha256sum)"
    if [ "$(cat "$roots/wanted" 2>/dev/null)" != "$wanted" ]; then
        rm -rf "$roots"
        for suite in $suites; do
            tests/suites/support/build-image "$suite" "$roots/$suite" "$@" &
            builds+=($!)
        done
        for build in "${builds[@]}"; do wait "$build"; done
        echo "$wanted" >"$roots/wanted"
    fi
}

# Debian 12, 13 and testing, to boot as containers.
need_images() {
    need_debian systemd-container
    need_roots containers "bookworm trixie forky"
}

# need_released agent|cli|controller: that program of the last release, with its unit, its chart
# and its Terraform module.
# What it stored must go on working. The checkout must have that commit, so a shallow clone will
# not do.
need_released() {
    local commit=5cb2d6d folder=$BOOTSEAL_TEST_CACHE/released-$1 program=bootseal-$1
    [ "$1" != cli ] || program=bootseal
    if [ "$(cat "$folder/wanted" 2>/dev/null)" != $commit ]; then
        rm -rf "$folder"
        mkdir -p "$folder/source"
        git archive $commit | tar -xC "$folder/source"
        # The checkout's own target folder holds a program of the same name.
        CARGO_TARGET_DIR=$folder/source/target CARGO_PROFILE_DEV_DEBUG=false \
            cargo build --locked --quiet --manifest-path "$folder/source/Cargo.toml" \
            --no-default-features --features "$1" --bin "$program"
        mv "$folder"/source/{"target/debug/$program",systemd/bootseal-agent.service,packaging} "$folder"
        rm -rf "$folder/source"
        echo $commit >"$folder/wanted"
    fi
}

# Terraform and OpenTofu, the providers that the tests use beside ours, and the released module.
need_terraform() {
    need_conda terraform terraform=1.15 opentofu=1.11 terraform-provider-random=3.9 \
        terraform-provider-cloudinit=2 terraform-provider-azurerm=4.74
    need_released cli
}

# The Azure CLI. It stays off the PATH: only support/azure_cli.py may run it.
need_azure_cli() {
    need_venv azure-cli --no-compile azure-cli==2.91.0
    export BOOTSEAL_TEST_AZ=$venv/bin/az
}

# Microsoft's Python SDK, in an interpreter of its own.
need_python_sdk() {
    need_venv azure-sdk azure-identity==1.27.1 azure-keyvault-secrets==4.12.0 \
        azure-keyvault-keys==4.12.0
    export BOOTSEAL_TEST_SDK_PYTHON=$venv/bin/python
}

# isolated COMMAND...: runs it with loopback as its only network, and mounts of its own
isolated() {
    unshare --net --mount sh -c 'ip link set lo up && exec "$@"' isolated "$@"
}
