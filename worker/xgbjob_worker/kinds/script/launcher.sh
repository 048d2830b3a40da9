# Starts and signals a user's program when the agent asks. It may run in any image, so it needs only a POSIX
# shell. Arguments and variables are read as data, and are never evaluated.
#
# Requests come through a pipe, a word on a line. A text after a word is its count of lines, then those lines.

home=${0%/*}

read_text() {
  read -r count <&3 && IFS= read -r text <&3 || exit
  while [ "$count" -gt 1 ]; do
    IFS= read -r line <&3 || exit
    text="$text
$line"
    count=$((count - 1))
  done
}

# All that the script has started, also in process groups of their own, such as `timeout` makes.
# In a container that is every process but this one. Anywhere else it is our session.
signal() {
  if [ $$ = 1 ]; then kill -s "$1" -- -1; return; fi
  for process in /proc/[0-9]*; do
    read -r line <"$process/stat" || continue
    set -- "$1" ${line##*) } # Its state, parent, group and session follow its name.
    [ "$5" != $$ ] || [ "$4" = $$ ] || kill -s "$1" "${process#/proc/}"
  done
  kill -s "$1" 0
} 2>/dev/null

run() {
  while [ "$variables" -gt 0 ]; do
    case ${1%%=*} in
      *[!A-Za-z0-9_]*) break ;;
      *) export "$1" && shift && variables=$((variables - 1)) ;;
    esac
  done
  # Names with hyphens come last. A shell cannot export them.
  if [ "$variables" -gt 0 ]; then
    if command -v env >/dev/null; then set -- env "$@"; else shift "$variables"; fi
  fi
  [ ! -d "$XGBJOB_WORKING_DIR" ] || cd "$XGBJOB_WORKING_DIR" || exit
  [ -w "${HOME:-/}" ] || export HOME=/tmp
  [ -z "$XGBJOB_THREADS" ] || export OMP_NUM_THREADS="${OMP_NUM_THREADS:-$XGBJOB_THREADS}"
  export PATH="$PATH${XGBJOB_WORKING_DIR:+:$XGBJOB_WORKING_DIR}"
  export PYTHONPATH="${PYTHONPATH:+$PYTHONPATH:}$home/python-path${XGBJOB_PACKAGES:+:$XGBJOB_PACKAGES}"
  exec "$@"
}

# The exit code follows the output in the same pipe, after a mark that the program does not know.
start() {
  exec 4>"$home/output-$slot"
  (
    trap : TERM
    (run "$@")
    printf '\n%s %s\n' "$mark" "$?"
  ) </dev/null >&4 2>&4 3<&- 4>&- &
  exec 4>&-
}

exec 3<"$home/requests"
# A pod's SIGTERM also reaches the agent, which then asks for it in the right order.
trap '' TERM
variables=0
set --
while read -r request slot mark <&3; do
  case $request in
    variable) read_text && set -- "$@" "$text" && variables=$((variables + 1)) ;;
    argument) read_text && set -- "$@" "$text" ;;
    start) start "$@"; set --; variables=0 ;;
    TERM) signal TERM ;;
    KILL) signal KILL; wait ;;
  esac
done

# The agent is gone. A container's processes end with this one.
[ $$ = 1 ] || signal KILL
exit 0
