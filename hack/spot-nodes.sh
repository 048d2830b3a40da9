# `cluster node`: starts, stops and partitions the nodes beside node-1. Sourced by `cluster`.
# Node N has the addresses 10.244.(N-1).0/24, and a veth pair to each other node. With no route over that pair,
# packets between the two vanish with no answer.

address() { echo "10.244.$((${1#node-} - 1)).${2:-1}"; }
running_nodes() { for name in $(ls "$state/nodes" 2>/dev/null); do ! leader "$name" >/dev/null || echo "$name"; done; }
peers() { running_nodes | grep -vx "$1" || true; }
network() { nsenter -t "$(init_process "$1")" --net ip "${@:2}"; }

# route replace|flush A B
route() {
  local from to
  for from in "$2" "$3"; do
    [[ $from == "$2" ]] && to=$3 || to=$2
    if [[ $1 == flush ]]; then
      network "$from" route flush exact "$(address "$to" 0)/24"
    else
      network "$from" route replace "$(address "$to" 0)/24" via "$(address "$to")" dev "to-$to" onlink \
        src "$(address "$from")"
    fi
  done
}

link() {
  network "$1" link add "to-$2" type veth peer "to-$1" netns "$(init_process "$2")"
  network "$1" link set "to-$2" up
  network "$2" link set "to-$1" up
  route replace "$1" "$2"
}

# Gives a node the images of node-1, as hard links to what that has unpacked. The databases are copied while its
# containerd stands still, so they agree with each other. Its containers come along, and the node drops them.
clone_images() {
  local from=$state/nodes/node-1/containerd to=$state/nodes/$1/containerd pid errors
  local snapshots=io.containerd.snapshotter.v1.overlayfs
  exec 6>"$state/images.lock" && flock 6
  mkdir -p "$to/$snapshots" "$to/io.containerd.content.v1.content"
  pid=$(pgrep -x containerd --ns "$(init_process node-1)" --nslist pid)
  (
    trap 'kill -CONT "$pid"' EXIT
    kill -STOP "$pid"
    cp -a "$from/io.containerd.metadata.v1.bolt" "$to"
    cp -a "$from/$snapshots/metadata.db" "$to/$snapshots"
  )
  cp -al "$from/io.containerd.content.v1.content/blobs" "$to/io.containerd.content.v1.content"
  # A container's own layer may go meanwhile.
  errors=$(LC_ALL=C cp -al "$from/$snapshots/snapshots" "$to/$snapshots" 2>&1 | grep -v "No such file" || true)
  [[ -z $errors ]] || die "$errors"
  touch "$state/nodes/$1/cloned"
  exec 6>&-
}

# A node that has died keeps its disk, so this is then a reboot.
node_add() {
  local folder=$state/nodes/$1 peer
  ! leader "$1" >/dev/null || die "$1 is running"
  mkdir -p "$folder"
  rm -f "$folder"/{wired,ready}
  [[ -d $folder/containerd ]] || clone_images "$1"
  start_node "$1" >"$folder/start.log" 2>&1 </dev/null &
  echo $! >"$folder/pid"
  await "$folder/wired" "$folder"
  for peer in $(peers "$1"); do link "$1" "$peer"; done
  await "$folder/ready" "$folder"
}

# Not even its connections are closed.
node_kill() {
  local peer
  if leader "$1" >/dev/null; then
    node_cut "$1"
    for peer in $(peers "$1"); do network "$1" link delete "to-$peer"; done
  fi
  stop "$1"
}

node_remove() {
  node_kill "$1"
  kubectl delete node "$1" --ignore-not-found >/dev/null
  rm -rf "${state:?}/nodes/$1"
}

node_cut() { for peer in ${2:-$(peers "$1")}; do route flush "$1" "$peer"; done; }
node_mend() { for peer in ${2:-$(peers "$1")}; do route replace "$1" "$peer"; done; }
node_enter() { nsenter -t "$(init_process "$1")" -a env -C "$PWD" "${@:2}"; }

node() {
  [[ ${1:-} =~ ^(add|kill|remove|cut|mend|enter)$ && $# -gt 1 ]] || usage
  [[ $2 =~ ^node-[2-9]$ || "$1 $2" == "enter node-1" ]] || die "name one of node-2 to node-9"
  require_running
  [[ -d $state/nodes/node-1 ]] || die "this cluster is only a control plane"
  "node_$1" "${@:2}"
}
