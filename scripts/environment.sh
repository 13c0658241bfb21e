# Sourced by the set-up scripts, from the repository root. uv finds or downloads the interpreter in .python-version.

run_uv() {
  local uv
  if ! uv=$(command -v uv); then
    uv=$PWD/.tools/uv/bin/uv
    if ! "$uv" --version >/dev/null 2>&1; then
      echo "Installing uv into .tools/uv" >&2
      python3 -m venv --clear .tools/uv
      .tools/uv/bin/pip install --quiet --constraint requirements/pins.txt uv >&2
    fi
  fi
  "$uv" "$@"
}

# create_environment DIRECTORY: keeps an environment that has the expected interpreter, and replaces any other.
create_environment() {
  local python=${PYTHON:-$(cat .python-version)}
  [ "$(cat "$1/interpreter" 2>/dev/null)" = "$python" ] && [ -x "$1/bin/python" ] && return
  run_uv venv --quiet --clear --python "$python" "$1"
  echo "$python" >"$1/interpreter"
}
