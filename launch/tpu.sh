#!/usr/bin/env bash
# Runs tomo-jax on a Cloud TPU slice: queues for one, installs this checkout on every worker, follows
# the logs, gets a new slice after pre-emption, and deletes it at the end.
#   launch/tpu.sh --project=P --zone=Z --accelerator=v5e-16 --data=gs://B/scans [OPTIONS] \
#       -- --config=heart --config.data.root=data/heart --workdir=gs://B/runs/heart

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

add_cloud_options
add_option accelerator ID required 'as v4-32, v5e-16, v5p-64 or v6e-16'
add_option runtime ID '' "the TPU's software version, if not the usual one"
add_option spot '' '' 'ask for a slice that is cheaper and can be pre-empted'
add_option data URL '' "a bucket's folder, copied to data/ on every worker"
add_option internal-ip '' '' 'give the workers no public address'
add_option pass FLAG '' 'a further flag for queued-resources create; may be repeated'
parse_command_line "$@"

readonly BUNDLE=tomo_jax.tar.gz WORKER=(bash launch/tpu_worker.sh)
readonly PLACE=("--project=${option[project]}" "--zone=${option[zone]}" --quiet)
# Without these a dead connection would hang for ever.
readonly SSH_OPTIONS=(-oConnectTimeout=20 -oServerAliveInterval=15)
readonly START_TRIES=3 MAX_SILENT_POLLS=10

accelerator=${option[accelerator]/#v5e-/v5litepod-}
case $accelerator in
  v4-*) runtime=tpu-ubuntu2204-base ;;
  v5litepod-*) runtime=v2-alpha-tpuv5-lite ;;
  v5p-*) runtime=v2-alpha-tpuv5 ;;
  v6e-*) runtime=v2-alpha-tpuv6e ;;
  *) runtime='' ;;
esac
runtime=${option[runtime]:-$runtime}
[[ $runtime ]] || refuse "No software version is known for $accelerator. Give --runtime."

check_scan_paths() {
  local word
  for word in "${arguments[@]}"; do
    case $word in
      --*=gs://* | --config.model.weights=imagenet | --config.model.weights=none) ;;
      --input=?* | --config.data.root=?* | --config.data.source=*/* | --config.data.target=*/* | \
        --config.model.weights=?*)
        [[ ${option[data]} && ${word#*=}/ == data/* ]] ||
          refuse "$word will not be on the workers. Give a gs:// path, or one in data/ with --data."
        ;;
    esac
  done
}

# gcloud copies to several workers only with an agent, and would say so once the slice is paid for.
check_ssh_agent() {
  local key=$HOME/.ssh/google_compute_engine
  is_dry_run || ssh-add -T "$key.pub" &>/dev/null ||
    refuse "ssh-agent lacks gcloud's key. Run: eval \"\$(ssh-agent)\"; ssh-add $key" \
      "(gcloud compute config-ssh makes the key)."
}

# Once, so that a restart runs the same code whatever has happened to the checkout.
pack_code() {
  tar -czf "$scratch/$BUNDLE" --exclude=__pycache__ -C "$scratch" config \
    -C "$checkout" pyproject.toml README.md tomo_jax configs launch
}

## The platform

look_up() {
  act gcloud compute tpus queued-resources list "${PLACE[@]}" \
    '--format=value(name.basename(),state.state,state.stateInitiator)' |
    awk -v name="$1" '$1 == name { print $2, $3 }'
}

# Prints queued, active, preempted, failed, gone, or unknown if the platform does not answer.
slice_state() {
  local found
  found=$(look_up "$owned") || found=unknown
  case $found in
    unknown) echo unknown ;;
    '' | DELETING* | SUSPEND*USER) echo gone ;;
    SUSPEND*) echo preempted ;;
    FAILED*) echo failed ;;
    ACTIVE*)
      # The node may know before its queued resource does.
      case $(act gcloud compute tpus tpu-vm describe "$owned" "${PLACE[@]}" '--format=value(state)') in
        PREEMPTED | TERMINATED) echo preempted ;;
        *) echo active ;;
      esac
      ;;
    *) echo queued ;;
  esac
}

# Sets $state, and fails with the attempt's status if the slice is lost.
check_slice() {
  state=$(slice_state)
  case $state in
    preempted) return $PREEMPTED ;;
    gone) say "$owned was deleted, by a person or by its watchdog." ;;
    failed)
      say "Cloud TPU could not provide $owned:"
      act gcloud compute tpus queued-resources describe "$owned" "${PLACE[@]}" '--format=yaml(state)' >&2
      ;;
    *) return 0 ;;
  esac
  return $UNAVAILABLE
}

create_slice() {
  local startup=$scratch/$owned.startup
  # At boot, so that it also guards a slice that arrives after this launcher has died.
  printf '#!/bin/bash\nsetsid %s </dev/null &>/dev/null &\n' "$(
    quote bash -c "$(<"$checkout/launch/tpu_watchdog.sh")" watchdog \
      "$owned" "$deadline" "${option[poll-seconds]}" "${PLACE[@]}"
  )" >"$startup"
  say "Asking for $owned, a $accelerator."
  uninterrupted act gcloud compute tpus queued-resources create "$owned" "${passed_flags[@]}" \
    "${PLACE[@]}" "--node-id=$owned" "--accelerator-type=$accelerator" "--runtime-version=$runtime" \
    "--valid-until-duration=$((deadline - $(now)))s" "--metadata-from-file=startup-script=$startup" \
    ${option[spot]:+--spot} ${option[internal-ip]:+--internal-ips}
}

wait_until_active() {
  until must_stop; do
    check_slice || return
    [[ $state != active ]] || return 0
    pause
  done
  return "$stop_status"
}

## The workers

# reach_workers ssh|scp ARGUMENTS…. gcloud's chatter is kept for when the workers stay silent.
reach_workers() {
  act gcloud compute tpus tpu-vm "$@" "${PLACE[@]}" --worker=all "${SSH_OPTIONS[@]/#/--$1-flag=}" \
    ${option[internal-ip]:+--internal-ip} 2>"$scratch/$owned.ssh"
}

on_workers() { reach_workers ssh "$owned" "--command=$1"; }

give_up_on_workers() {
  cat "$scratch/$owned.ssh" >&2
  say "The workers of $owned do not answer over ssh."
  return $UNAVAILABLE
}

start_job() {
  local try start
  start=$(quote "${WORKER[@]}" start "$owned" "${option[poll-seconds]}" "${option[data]}" "$@")
  say "Installing on the workers."
  for ((try = 0; try < START_TRIES; try++)); do
    reach_workers scp "$scratch/$BUNDLE" "$owned:$BUNDLE" &&
      on_workers "tar -xzf $BUNDLE && $start" && return 0
    must_stop && return "$stop_status"
    check_slice || return
    pause
  done
  give_up_on_workers
}

ask_for_reports() { on_workers "$(quote "${WORKER[@]}" report "$owned" "$1")"; }

# Prints the workers' new log lines, and sets $statuses from those that have ended and $all_ended.
# Fails unless every worker answered; the next call then asks for the same lines.
read_reports() {
  local reports answered
  reports=$(ask_for_reports "$reports_read")
  answered=$?
  # Workers write at once, so a mark may land inside another's line.
  sed "s/<$owned:[a-z0-9]*>//g; /^\$/d" <<<"$reports"
  mapfile -t statuses < <(grep -ao "<$owned:[0-9]*>" <<<"$reports" | sed 's/.*://; s/>//')
  all_ended=''
  ((answered == 0)) || return 1
  [[ $reports == *"<$owned:running>"* || ${#statuses[@]} == 0 ]] || all_ended=yes
  reports_read=$((reports_read + 1))
}

follow_job() {
  local state statuses all_ended reports_read=0 silent_polls=0 give_up_at='' is_stopping=''
  while true; do
    if must_stop; then
      [[ $is_stopping ]] || say "Asking the job to save."
      is_stopping=yes
      on_workers "$(quote "${WORKER[@]}" stop)"
    fi
    if read_reports; then
      silent_polls=0
      [[ ! $all_ended ]] || break
    else
      check_slice || return
      # While this machine is offline, the job is left to run.
      [[ $state == unknown ]] || ((++silent_polls < MAX_SILENT_POLLS)) || give_up_on_workers || return
    fi
    if [[ $is_stopping ]] || ! job_status "${statuses[@]}"; then
      : "${give_up_at:=$((SECONDS + option[grace-seconds]))}"
      ((SECONDS < give_up_at)) || break
    fi
    pause
  done
  [[ $all_ended ]] && job_status "${statuses[@]}" && return 0
  check_slice || return
  job_status "${statuses[@]}" || return
  return $UNAVAILABLE
}

attempt() {
  claim_name || return
  create_slice || return $UNAVAILABLE
  if is_dry_run; then
    start_job "$@" && ask_for_reports 0
  else
    wait_until_active && start_job "$@" && follow_job
  fi
}

release() {
  [[ ! $owned ]] || delete_owned gcloud compute tpus queued-resources delete "$owned" "${PLACE[@]}" --force
}

prepare_for_cloud
check_scan_paths
require_programs gcloud ssh-add
check_ssh_agent
pack_code || exit
supervise_parts
