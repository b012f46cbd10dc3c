#!/usr/bin/env bash
# Runs tomo-jax as several processes on this machine, and restarts them all if one is killed.
#   launch/local.sh [OPTIONS] -- --config=heart --workdir=runs/heart

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

add_option processes N '' 'how many processes run on the CPU [2]'
add_option cpu-devices N '' 'simulated devices in each of them [1]'
add_option gpus LIST '' 'instead, one process on each of these GPUs'
add_python_option
parse_command_line "$@"
require_programs "${option[python]}"

IFS=, read -ra gpus <<<"${option[gpus]}"
if [[ ${option[gpus]} && ${option[processes]}${option[cpu-devices]} ]]; then
  refuse "--gpus starts one process on each GPU. Leave out --processes and --cpu-devices."
fi
count=${#gpus[@]}
((count)) || count=${option[processes]:-2}

option[poll-seconds]=0.1
# After an error the others only need time to print theirs.
readonly ERROR_SECONDS=$((option[grace-seconds] < 5 ? option[grace-seconds] : 5))

pids=()
running=()
statuses=()

free_port() {
  "${option[python]}" -c 'import socket
print(socket.create_server(("127.0.0.1", 0)).getsockname()[1])'
}

start_processes() {
  local index devices command port=PORT
  is_dry_run || port=$(free_port) || return
  for ((index = 0; index < count; index++)); do
    devices=(JAX_PLATFORMS=cpu "JAX_NUM_CPU_DEVICES=${option[cpu-devices]:-1}")
    [[ ! ${option[gpus]} ]] || devices=("CUDA_VISIBLE_DEVICES=${gpus[index]}")
    command=(env "TOMO_JAX_CLUSTER=127.0.0.1:$port" "TOMO_JAX_PROCESSES=$count"
      "TOMO_JAX_PROCESS=$index" "${devices[@]}" "${option[python]}" -m tomo_jax.main "$@")
    if is_dry_run; then
      act "${command[@]}"
    else
      start_apart exec "${command[@]}" </dev/null 3>&-
      pids+=($!)
    fi
  done
  running=("${pids[@]}")
}

# Moves the processes that have ended from $running to $statuses. Fails when none is left.
any_running() {
  local index
  for index in "${!running[@]}"; do
    is_alive "${running[index]}" && continue
    wait "${running[index]}"
    statuses+=($?)
    unset 'running[index]'
  done
  ((${#running[@]}))
}

wait_at_most() {
  local end=$((SECONDS + $1))
  while any_running && ((SECONDS < end)); do pause; done
}

attempt() {
  statuses=()
  start_processes "$@" || return
  while any_running && job_status "${statuses[@]}" && ! must_stop; do pause; done
  if must_stop; then
    kill -TERM "${running[@]}" 2>/dev/null
    wait_at_most "${option[grace-seconds]}"
    return "$stop_status"
  fi
  case " ${statuses[*]} " in
    *" $KILLED "* | *" $TERMINATED "*) ;; # The others cannot save without it.
    *" $PREEMPTED "*) wait_at_most "${option[grace-seconds]}" ;;
    *) wait_at_most $ERROR_SECONDS ;;
  esac
  job_status "${statuses[@]/#$KILLED/$PREEMPTED}"
}

release() {
  local pid
  # Whole groups, for the sake of the input pipeline's workers.
  for pid in "${pids[@]}"; do
    kill -KILL -- "-$pid"
    wait_for "$pid"
  done 2>/dev/null
  pids=()
}

supervise "${arguments[@]}"
