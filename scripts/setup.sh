# Shared set-up for scripts/demo and scripts/test. Source it from the top of the checkout.

PYTHON=${PYTHON:-python3}
VENV=${VENV:-.venv}

# Install the Debian packages that are missing, or name the one command that does.
system_packages() {
  local package missing=() as_root=()
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu. Make sure that you have the equivalents of: $*" >&2
    return
  fi
  # Debian's own Python comes without headers and without venv.
  "$PYTHON" -c 'import ensurepip' 2>/dev/null || missing+=(python3-venv)
  "$PYTHON" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
    missing+=(python3-dev)
  for package; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID)); then
    if ! sudo -n true 2>/dev/null; then
      echo "Run this, then try again:" >&2
      echo "  sudo sh -c 'apt-get update && apt-get install -y --no-install-recommends ${missing[*]}'" >&2
      exit 1
    fi
    as_root=(sudo)
  fi
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq || echo "Some package lists are stale; trying with what there is." >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Install wheelfix from this checkout into $VENV, with whatever else the arguments ask of pip.
python_packages() {
  [[ -x $VENV/bin/pip ]] || "$PYTHON" -m venv "$VENV"
  "$VENV/bin/python" -m pip install --quiet 'pip>=25.1'
  "$VENV/bin/python" -m pip install --quiet --editable . "$@"
  # An editable install has no bytecode. Where Python may write none, each of the tests' runs would compile it all.
  "$VENV/bin/python" -m compileall -q src
  PATH=$(realpath -- "$VENV")/bin:$PATH
}
