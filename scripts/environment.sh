# Sourced by the other scripts. `prepare [EXTRAS]` makes .venv with pip if need be, and sets $root and $python.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
python=$root/.venv/bin/python

prepare() {
    local stamp=$root/.venv/installed-${1:-plain}
    if ! cmp -s "$root/pyproject.toml" "$stamp"; then
        echo "Installing torchfeat and what it needs into $root/.venv" >&2
        "$python" -m pip --version >/dev/null 2>&1 || "${PYTHON:-python3}" -m venv "$root/.venv"
        "$python" -m pip install --quiet --disable-pip-version-check --editable "$root${1:+[$1]}" >&2
        cp "$root/pyproject.toml" "$stamp"
    fi
}
