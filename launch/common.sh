# shellcheck shell=bash
# What the launchers share. To be sourced.
# There is no `set -e`: a failed command must never skip the release of a slice.

if ((BASH_VERSINFO[0] * 100 + BASH_VERSINFO[1] < 404)); then
  echo "The launchers need bash 4.4 or newer. On macOS: brew install bash" >&2
  exit 2
fi
set -uo pipefail

checkout=$(CDPATH='' cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# shellcheck disable=SC2034 # used by the files that source this one
readonly UNAVAILABLE=69 NOT_RELEASED=70 PREEMPTED=75 OUT_OF_TIME=124 KILLED=137 TERMINATED=143

## Messages

part_label=''
say() { printf '%s\n' "launch$part_label: $*" >&2; }

refuse() {
  printf '%s\n' "Error: $*" >&2
  exit 2
}

# Prints its arguments so that any POSIX shell reads them back unchanged.
quote() {
  local word quoted=() escaped_quote="'\\''"
  for word; do
    [[ $word =~ ^[A-Za-z0-9_./:=,@%+-]+$ ]] || word="'${word//\'/"$escaped_quote"}'"
    quoted+=("$word")
  done
  printf '%s\n' "${quoted[*]}"
}

## Options

declare -A option=() option_kind=()
declare -A kind_pattern=(
  [N]='[1-9][0-9]{0,5}' [COUNT]='0|[1-9][0-9]{0,5}'
  [NUMBER]='[1-9][0-9]{0,5}(\.[0-9]+)?|0?\.[0-9]*[1-9][0-9]*'
  [NAME]='[a-z][a-z0-9-]{0,16}' [ID]='[A-Za-z0-9][A-Za-z0-9_./:@-]*' [LIST]='[0-9]+(,[0-9]+)*'
  [URL]='gs://[a-z0-9][a-z0-9._-]+(/.*)?' [FLAG]='-.+' [PATH]='.+'
)
declare -A kind_wording=(
  [N]='a whole number from 1 up' [COUNT]='a whole number' [NUMBER]='a number above 0'
  [NAME]='up to 17 lower-case letters, digits and hyphens, from a letter' [LIST]='a list like 0,1'
  [ID]='a name without spaces' [URL]='like gs://BUCKET/FOLDER' [FLAG]='a flag' [PATH]='a path'
)
option_help=()
passed_flags=()
arguments=()

# add_option NAME KIND DEFAULT MEANING. An empty KIND makes a switch; DEFAULT may be `required`.
add_option() {
  option[$1]=$3
  option_kind[$1]=$2
  option_help+=("$(printf '  %-24s%s' "--$1${2:+=$2}" "$4${3:+ [$3]}")")
}

add_option dry-run '' '' 'print the commands and run nothing'
add_option max-restarts COUNT 5 'restarts after pre-emption'
add_option grace-seconds N 120 'how long a job that is stopping gets to save'

# Reads `OPTIONS -- ARGUMENTS`. The help is the launcher's opening comment, then the options.
parse_command_line() {
  local name
  while (($#)) && [[ $1 != -- ]]; do
    if [[ $1 == --help || $1 == -h ]]; then
      sed -n '2,/^$/s/^# \{0,1\}//p' "$0"
      printf '%s\n' '' "${option_help[@]}"
      exit 0
    fi
    set_option "$1"
    shift
  done
  (($# > 1)) || refuse "Give tomo-jax's arguments after --, as in: $0 -- --config=heart"
  arguments=("${@:2}")
  for name in "${!option[@]}"; do
    [[ ${option[$name]} != required ]] || refuse "--$name is required. See $0 --help."
  done
  if ((${option[parts]:-1} > 1)); then
    [[ ${arguments[0]} == compare ]] || refuse "--parts spreads the runs of compare only."
    for name in "${arguments[@]}"; do
      [[ ${name%%=*} != --part ]] || refuse "--parts adds --part itself. Give one of the two."
    done
  fi
}

set_option() {
  local flag=${1%%=*} value=''
  local name=${flag#--}
  [[ $1 != *=* ]] || value=${1#*=}
  if [[ $flag != --?* || ! ${option_kind[$name]+known} ]]; then
    refuse "$flag is no option of $0. tomo-jax's arguments go after --."
  fi
  local kind=${option_kind[$name]}
  if [[ ! $kind ]]; then
    [[ $1 == "$flag" ]] || refuse "$flag takes no value."
    value=on
  elif [[ ! $value =~ ^(${kind_pattern[$kind]})$ ]]; then
    refuse "In $flag=$kind, $kind must be ${kind_wording[$kind]}, not '$value'."
  fi
  option[$name]=$value
  [[ $name != pass ]] || passed_flags+=("$value")
}

seconds_in_hours() { LC_ALL=C awk -v hours="$1" 'BEGIN { printf "%.0f\n", hours * 3600 }'; }

add_python_option() {
  local python=${VENV:-$checkout/.venv}/bin/python
  [[ -x $python ]] || python=python3
  add_option python PATH "$python" 'the interpreter that has tomo_jax'
}

## Commands

# A dry run prints here, so that a command's own redirections do not hide it.
exec 3>&1

is_dry_run() { [[ ${option[dry-run]} ]]; }

act() {
  if is_dry_run; then quote "$@" >&3; else "$@" </dev/null 3>&-; fi
}

require_programs() {
  local program
  is_dry_run && return
  for program; do
    command -v "$program" >/dev/null || refuse "$program is not installed, or not on PATH."
  done
}

is_alive() { kill -0 "$1" 2>/dev/null; }

# A trap runs only between commands, so every sleep is short.
nap() {
  local seconds=${option[poll-seconds]}
  [[ $seconds == [0.]* ]] || seconds=0.5
  sleep "$seconds"
}

# Polls, since a signal that interrupts `wait` can make bash lose the child and wait for ever.
wait_for() {
  while is_alive "$1"; do nap; done
  wait "$1"
}

# Starts a command in a process group of its own, out of Ctrl-C's reach. Its id is $!.
start_apart() {
  set -m
  "$@" &
  set +m
}

uninterrupted() {
  start_apart "$@"
  wait_for $!
}

## Supervising

stop_status=''
deadline=''

# A signal only takes a note, so that no step is left half done.
catch_signals() {
  trap 'stop_status=129' HUP
  trap 'stop_status=130' INT
  trap 'stop_status=141' PIPE
  trap 'stop_status=143' TERM
}

now() { date +%s; }

must_stop() {
  if [[ ! $stop_status && $deadline ]] && (($(now) >= deadline)); then
    stop_status=$OUT_OF_TIME
  fi
  [[ $stop_status ]]
}

# Sleeps until the next poll; only briefly once it is time to stop.
pause() {
  local whole_seconds=${option[poll-seconds]%.*}
  local end=$((SECONDS + whole_seconds))
  nap
  while ((SECONDS < end)) && [[ ! $stop_status ]]; do nap; done
}

# The status of a job, from those of its processes. 75 and 143 are evidence of pre-emption, and
# outweigh the rest, with which a process may end because a peer did.
job_status() {
  local status chosen=0
  for status; do
    ((status != PREEMPTED && status != TERMINATED)) || return $PREEMPTED
    if ((status && (!chosen || status < chosen))); then chosen=$status; fi
  done
  return "$chosen"
}

# may_restart DONE: whether another restart is allowed after DONE of them.
may_restart() {
  if (($1 >= option[max-restarts])); then
    say "Pre-empted, with no restart left (--max-restarts). Run the same command to resume."
    return 1
  fi
  say "Pre-empted. Restart $(($1 + 1)) of ${option[max-restarts]}."
}

# Runs a job to its end. The launcher defines `attempt ARGUMENTS…`, which returns the job's status,
# and `release`, which frees whatever an attempt holds.
supervise() {
  local status restarts=0
  catch_signals
  until must_stop; do
    attempt "$@"
    status=$?
    release || return $NOT_RELEASED
    ((status)) || return 0
    must_stop && break
    if ((status != PREEMPTED)); then
      say "Failed with status $status. Nothing points to pre-emption, so there is no restart."
      return $status
    fi
    may_restart $((restarts++)) || return $PREEMPTED
  done
  ((stop_status != OUT_OF_TIME)) || say "The time is up (--max-hours)."
  say "Stopped. Run the same command to resume."
  return "$stop_status"
}

## In the cloud

add_cloud_options() {
  add_option max-hours NUMBER 24 'limit on the whole launch, with queueing and restarts'
  add_option parts N 1 'slices over which compare spreads its runs'
  add_option poll-seconds NUMBER 30 'time between looks at the job'
  add_option name NAME tomo 'how the names of what is created begin'
  add_option project ID required 'the Google Cloud project'
  add_option zone ID required 'as us-east5-a'
}

# Checks the arguments, starts the clock, and makes $scratch. A config file is copied to
# $scratch/config/, which the launcher must bring to the job's working folder.
prepare_for_cloud() {
  join_flags_to_values
  check_cloud_arguments
  deadline=$(($(now) + $(seconds_in_hours "${option[max-hours]}")))
  scratch=$(mktemp -d) || exit
  trap 'trap "" INT; rm -rf "$scratch"' EXIT
  mkdir "$scratch/config"
  local index file
  for index in "${!arguments[@]}"; do
    [[ ${arguments[index]} == --config=* ]] || continue
    file=${arguments[index]#*=}
    if [[ -f $file ]]; then
      cp -- "$file" "$scratch/config/" || exit
      arguments[index]=--config=config/${file##*/}
    elif [[ ! -f $checkout/configs/$file.py ]]; then
      refuse "No config file $file."
    fi
  done
}

# Rewrites `--flag value` as `--flag=value`. Only the verb stands alone.
join_flags_to_values() {
  local word joined=()
  for word in "${arguments[@]}"; do
    if [[ $word != --* && ${joined[*]: -1} =~ ^--[^=]+$ ]]; then
      joined[-1]+="=$word"
    else
      joined+=("$word")
    fi
  done
  arguments=("${joined[@]}")
}

check_cloud_arguments() {
  local word has_workdir=''
  [[ ${arguments[0]} =~ ^(train|compare|evaluate|--.*)$ ]] ||
    refuse "This launcher runs train, compare and evaluate, not ${arguments[0]}."
  for word in "${arguments[@]}"; do
    case $word in
      --workdir=* | --output=*)
        [[ ${word#*=} =~ ^${kind_pattern[URL]}$ ]] ||
          refuse "$word would be lost with the machine. Use gs://BUCKET/FOLDER."
        [[ $word == --output=* ]] || has_workdir=yes
        ;;
    esac
  done
  [[ $has_workdir ]] || refuse "Give --workdir=gs://BUCKET/FOLDER: the default dies with the machine."
}

# What this launcher has asked the platform to create, and so may delete.
owned=''

# Sets $owned to a name that nothing has. Its random end keeps other launchers from taking it
# meanwhile, so it is ours even if the answer to `create` gets lost. The launcher defines
# `look_up NAME`, which prints nothing for a free name and fails if the platform does not answer.
claim_name() {
  local found name
  name=${option[name]}-$(od -An -N5 -tx1 /dev/urandom | tr -d ' \n')
  [[ $name =~ -[0-9a-f]{10}$ ]] || return $UNAVAILABLE
  found=$(look_up "$name") || return $UNAVAILABLE
  if [[ $found ]]; then
    say "$name exists already, and is left alone."
    return $UNAVAILABLE
  fi
  must_stop && return "$stop_status"
  owned=$name
}

# delete_owned COMMAND…: repeats it until $owned is gone. A platform may be out of reach for a
# while, and refuses to delete a slice that it is still setting up.
delete_owned() {
  local try found
  say "Deleting $owned."
  for ((try = 0; try < 40; try++)); do
    # To a file, since the terminal may have closed.
    if uninterrupted act "$@" &>"$scratch/$owned.deletion" ||
      { found=$(look_up "$owned" 2>/dev/null) && [[ ! $found ]]; }; then
      owned=''
      return 0
    fi
    sleep "${option[poll-seconds]}"
  done
  cat "$scratch/$owned.deletion" >&2
  say "COULD NOT DELETE $owned, which may still cost money. Run: $(quote "$@")"
  return 1
}

# Supervises the job; or each part of it, side by side, and then the run that gathers them.
supervise_parts() {
  local part pid running statuses=() pids=() count=${option[parts]}
  if ((count > 1)); then
    catch_signals
    for ((part = 1; part <= count; part++)); do
      part_label=" $part/$count" supervise "${arguments[@]}" "--part=$part/$count" &
      pids+=($!)
      ! is_dry_run || wait_for $!
    done
    while jobs -pr >"$scratch/parts" && [[ -s $scratch/parts ]]; do
      mapfile -t running <"$scratch/parts"
      # Again and again, since bash 5.2 drops a signal that comes while it parses $(…).
      [[ ! $stop_status ]] || kill -TERM "${running[@]}" 2>/dev/null
      nap
    done
    for pid in "${pids[@]}"; do
      wait_for "$pid"
      statuses+=($?)
    done
    [[ " ${statuses[*]} " != *" $NOT_RELEASED "* ]] || return $NOT_RELEASED
    [[ ! $stop_status ]] || return "$stop_status"
    job_status "${statuses[@]}" || return
    say "All parts have finished. Gathering the tables."
  fi
  supervise "${arguments[@]}"
}
