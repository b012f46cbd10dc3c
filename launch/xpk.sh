#!/usr/bin/env bash
# Runs tomo-jax as an XPK workload on an existing GKE cluster: follows the logs, submits it again
# after pre-emption, and deletes it at the end. Build the image from launch/Dockerfile.
#   launch/xpk.sh --project=P --zone=Z --cluster=C --accelerator=v5e-16 --image=I --storage=scans \
#       [OPTIONS] -- --config=heart --config.data.root=/scans/heart --workdir=gs://B/runs/heart

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

add_cloud_options
add_option cluster ID required 'a cluster made by xpk'
add_option namespace ID default 'its Kubernetes namespace'
add_option accelerator ID required 'as v4-32, v5e-16, v5p-64 or v6e-16'
add_option image ID required 'the pushed image'
add_option storage ID '' 'a volume with the scans, from xpk storage attach'
add_option pass FLAG '' 'a further flag for xpk workload create; may be repeated'
parse_command_line "$@"

readonly NAMESPACE=--namespace=${option[namespace]} CONTAINER=jax-tpu
readonly PLACE=("--cluster=${option[cluster]}" "--project=${option[project]}"
  "--zone=${option[zone]}" "$NAMESPACE")
readonly MAX_PULL_POLLS=10
# Linux allows one argument 128 KiB, and xpk adds to ours.
readonly MAX_COMMAND_BYTES=120000

encode() { base64 | tr -d '\n'; }

# The pod keeps to the deadline by itself, in case this launcher dies.
pod_script() {
  cat <<SCRIPT
cd "\$(mktemp -d)" || exit
echo $(tar -czf - -C "$scratch" config | encode) | base64 -d | tar -xzf - || exit
seconds=\$(($deadline - \$(date +%s)))
[ "\$seconds" -gt 0 ] || exit $OUT_OF_TIME
export TOMO_JAX_CLUSTER=auto TOMO_JAX_JOIN_SECONDS=1800
exec timeout --foreground --kill-after=${option[grace-seconds]} "\$seconds" \\
  $(quote python -m tomo_jax.main "$@")
SCRIPT
}

# xpk pastes the command into YAML, Kubernetes expands $(…) in it, and only then does bash read it.
# Base64 gets through all three.
pod_command() { echo "eval \"\`echo $(pod_script "$@" | encode) | base64 -d\`\""; }

# Gets credentials into a file of our own, so that the user's kubectl context neither changes nor
# can send us to another cluster.
connect() {
  local output
  export KUBECONFIG=$scratch/kubeconfig.$BASHPID
  output=$(act xpk workload list "${PLACE[@]}" 2>&1) && return
  say "$output"
  return $UNAVAILABLE
}

ask_cluster() { act kubectl "$@" "$NAMESPACE" --request-timeout=60s; }

look_up() {
  ask_cluster get jobset "$1" --ignore-not-found \
    '--output=jsonpath={.kind} {.status.conditions[?(@.status=="True")].type}'
}

# Restarts are ours. Those of xpk follow any status from 127 up, running out of memory included, and
# never follow the status of a pod whose peer was pre-empted.
create_workload() {
  local command
  command=$(pod_command "$@")
  if ((${#command} > MAX_COMMAND_BYTES)); then
    say "The config file is too large to travel in a command."
    return 2
  fi
  claim_name || return
  say "Submitting $owned."
  ! is_dry_run || say "Each pod would run:"$'\n'"$(pod_script "$@")"
  uninterrupted act xpk workload create "${passed_flags[@]}" "--workload=$owned" "${PLACE[@]}" \
    "--tpu-type=${option[accelerator]/#v5e-/v5litepod-}" "--docker-image=${option[image]}" \
    "--docker-name=$CONTAINER" --max-restarts=0 \
    "--termination-grace-period-seconds=${option[grace-seconds]}" \
    ${option[storage]:+"--storage=${option[storage]}"} "--command=$command" || return $UNAVAILABLE
}

ask_pods() { ask_cluster "$@" "--selector=xpk.google.com/workload=$owned"; }

# From every pod, since any of them may be process 0.
print_new_log_lines() {
  local seen=$scratch/$owned.log lines
  touch "$seen"
  lines=$(ask_pods logs "--container=$CONTAINER" --prefix --timestamps --tail=1000 --ignore-errors 2>/dev/null |
    awk 'FILENAME != "-" { seen[$0]; next } !($0 in seen)' "$seen" -)
  [[ ! $lines ]] || tee -a "$seen" <<<"$lines"
}

# Sets $statuses and $lacks_image, and $was_disrupted once the platform has taken a pod.
read_pods() {
  local pods deleted disrupted status waiting
  local state=".status.containerStatuses[?(@.name==\"$CONTAINER\")].state"
  local fields='{.metadata.deletionTimestamp},{.status.conditions[?(@.type=="DisruptionTarget")].status}'
  fields+=",{$state.terminated.exitCode},{$state.waiting.reason}"
  pods=$(ask_pods get pods "--output=jsonpath={range .items[*]}$fields{\"\\n\"}{end}") || return
  statuses=() lacks_image=''
  while IFS=, read -r deleted disrupted status waiting; do
    [[ $disrupted != True ]] || was_disrupted=yes
    [[ $waiting != *Image* ]] || lacks_image=yes
    # When one pod fails, Kubernetes deletes the rest. Their SIGTERM is no pre-emption.
    [[ $deleted || ! $status ]] || statuses+=("$status")
  done <<<"$pods"
}

follow_workload() {
  local found statuses lacks_image was_disrupted='' pull_polls=0
  until must_stop; do
    if found=$(look_up "$owned") && read_pods; then
      print_new_log_lines
      case $found in
        *Completed*) return 0 ;;
        *Failed*)
          # A pod that fails by itself is kept. If there is none, the platform removed it.
          if [[ $was_disrupted ]] || job_status "${statuses[@]}"; then return $PREEMPTED; fi
          job_status "${statuses[@]}"
          return
          ;;
        '')
          say "$owned was deleted by someone else."
          return $UNAVAILABLE
          ;;
      esac
      if [[ $lacks_image ]] && ((++pull_polls >= MAX_PULL_POLLS)); then
        say "The cluster cannot pull ${option[image]}."
        return $UNAVAILABLE
      fi
    fi
    pause
  done
  return "$stop_status"
}

attempt() {
  connect && create_workload "$@" || return
  is_dry_run || follow_workload
}

# Deleting sends SIGTERM, on which the job saves.
release() {
  [[ ! $owned ]] || delete_owned xpk workload delete "--workload=$owned" "${PLACE[@]}"
}

prepare_for_cloud
require_programs xpk kubectl
supervise_parts
