#!/usr/bin/env bash
# The part of tpu.sh that runs on each worker, in its home folder. The job is detached from ssh, and
# each verb may be repeated, since gcloud sends a command again when a connection drops.
#   start SLICE POLL_SECONDS DATA_URL ARGUMENTS… | report SLICE NUMBER | stop

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

readonly BOOT_ID=/proc/sys/kernel/random/boot_id

tell_watchdog() { touch "${TMPDIR:-/tmp}/$1.in-use"; }

start() {
  mkdir job 2>/dev/null || return 0
  cat $BOOT_ID >job/boot
  touch job/log
  # Otherwise systemd removes the user's shared memory when ssh logs out.
  sudo -n loginctl enable-linger "$(id -un)" &>/dev/null
  setsid bash "$0" record "$@" </dev/null &>>job/log 3>&- &
  echo $! >job/recorder
}

record() {
  local slice=$1
  option[poll-seconds]=$2
  trap : TERM # At shutdown, outlive the program.
  trap '' HUP # systemd sends it right after TERM, and the program inherits this.
  install_and_run "${@:3}" &
  local program=$!
  echo $program >job/program
  while is_alive $program; do
    tell_watchdog "$slice"
    nap
  done
  wait $program
  echo $? >job/status.new
  mv job/status.new job/status
}

install_and_run() {
  local data=$1
  # The machine's own Python is too old; uv fetches another.
  python3 -m pip install --quiet --target tools uv &&
    tools/bin/uv venv --quiet --python 3.12 .venv &&
    tools/bin/uv pip install --quiet --python .venv --editable '.[tpu]' || exit
  if [[ $data ]]; then
    mkdir data && gcloud storage rsync "$data" data --recursive --no-user-output-enabled || exit
  fi
  # Workers finish installing and copying at different times.
  export TOMO_JAX_CLUSTER=auto TOMO_JAX_JOIN_SECONDS=1800 PYTHONUNBUFFERED=1
  exec .venv/bin/python -m tomo_jax.main "${@:2}"
}

job_state() {
  if [[ $(<job/boot) != "$(<$BOOT_ID)" && ! -f job/status ]]; then
    echo $TERMINATED # The platform restarted this machine.
  elif [[ ! -f job/status ]] && is_alive "$(<job/recorder)"; then
    echo running
  else
    cat job/status 2>/dev/null || echo $KILLED
  fi
}

# Prints the job's state, then the log from where report NUMBER - 1 ended.
report() {
  local slice=$1 number=$2 from=0 to
  tell_watchdog "$slice"
  echo "<$slice:$(job_state)>"
  ((number == 0)) || from=$(<"job/read.$((number - 1))")
  to=$(wc -c <job/log)
  echo "$to" >"job/read.$number"
  rm -f "job/read.$((number - 2))"
  head -c "$to" job/log | tail -c "+$((from + 1))" |
    awk -v host="${HOSTNAME##*-}" '{ print "[" host "] " $0 }'
}

stop() {
  if [[ $(job_state) == running ]] && mkdir job/stopping 2>/dev/null; then
    kill -TERM "$(<job/program)"
  fi
}

case ${1:-} in
  start) start "${@:2}" ;;
  record) record "${@:2}" ;;
  report) report "${@:2}" ;;
  stop) stop ;;
  *) refuse "This is a part of launch/tpu.sh. Run that." ;;
esac
