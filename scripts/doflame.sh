#!/usr/bin/env bash
# Draws the heap of a container or pod. One file, so it can be copied to any host.
# It keeps to what bash 3.2 and the BSD tools have, for macOS.
set -euo pipefail
# In a UTF-8 locale BSD's sed and tr stop at a byte that is not text.
export LC_ALL=C

usage() {
  cat <<'END'
usage: doflame.sh [-o DIR] [--diff 60s|EARLIER.hprof] [--engine heaplens|jeprof] [CONTAINER | --pod NS/NAME]
       doflame.sh [-o DIR] --attach 2m --image IMAGE [--pid PID] CONTAINER | --pod NS/NAME [--target NAME]

Saves a heap dump (.hprof), its folded stacks (.perf) and a flamegraph (.svg), and prints the SVG's path.

  CONTAINER             the container's name or ID (default: the only one that runs heaplens)
  --pod NS/NAME         a Kubernetes pod, through kubectl
  -o DIR                where the files go (default: heaplens-out)
  --diff 60s            draw what changes over the next 60 seconds (s, m or h)
  --diff EARLIER.hprof  draw what has changed since an earlier run
  --engine jeprof       draw with jeprof and flamegraph.pl (default: heaplens)

For a container without heaplens. A second one attaches to its process, and the verdict is saved too (.txt):

  --attach 2m           profile what is allocated in the next 2 minutes
  --image IMAGE         an image with heaplens and a shell, such as heaplens' own
  --pid PID             the process, as the container numbers it (default: 1)
  --target NAME         the pod's container (default: its first)

  DOCKER                the container command, such as "sudo docker" (default: docker, else podman)
  HEAPLENS_TOKEN_FILE   a file with the service's token (default: the container's own)
END
}

say() { printf 'doflame: %s\n' "$*" >&2; }
die() {
  say "$@"
  exit 1
}
wrong_call() {
  say "$@" "(see --help)"
  exit 2
}
have() { command -v "$1" >/dev/null; }
# For text from the service, on standard input: the start of it, without what a terminal would act on.
excerpt() { head -c 400 | tr -c ' -~' ' '; }

out=heaplens-out engine=heaplens container='' pod='' earlier='' delay=''
attach='' pid=1 pod_container=''
port=9334 token='' image='' client=host base_url='' proxy_path='' unreachable_hint=''
tools='' stem='' staging='' work='' forwarder=''

parse_arguments() {
  local diff=''
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --diff=* | --engine=* | --pod=* | --attach=* | --image=* | --pid=* | --target=*)
        set -- "${1%%=*}" "${1#*=}" "${@:2}"
        continue
        ;;
      -o | --diff | --engine | --pod | --attach | --image | --pid | --target)
        [[ -n ${2-} ]] || wrong_call "$1 needs a value"
        case $1 in
          -o) out=$2 ;;
          --diff) diff=$2 ;;
          --engine) engine=$2 ;;
          --pod) pod=$2 ;;
          --attach) attach=$2 ;;
          --image) image=$2 ;;
          --pid) pid=$2 ;;
          --target) pod_container=$2 ;;
        esac
        shift
        ;;
      -*) wrong_call "unknown option $1" ;;
      *)
        [[ -z $container ]] || wrong_call "name one container, not both $container and $1"
        container=$1
        ;;
    esac
    shift
  done

  [[ $engine == heaplens || $engine == jeprof ]] || wrong_call "--engine is heaplens or jeprof, not $engine"
  [[ -z $pod || -z $container ]] || wrong_call "name a container or a pod, not both"
  [[ -z $pod || $pod =~ ^[a-z0-9][a-z0-9-]*/[a-z0-9][a-z0-9.-]*$ ]] || wrong_call "--pod takes NAMESPACE/NAME, not $pod"
  [[ $out != -* ]] || out=./$out
  if [[ -n $attach ]]; then
    [[ $attach =~ ^[1-9][0-9]{0,5}[smh]?$ ]] || wrong_call "--attach takes a time such as 2m, not $attach"
    [[ $pid =~ ^[0-9]+$ ]] || wrong_call "--pid takes a number, not $pid"
    [[ -n $image && $image != -* && -n $pod$container ]] || wrong_call "--attach needs --image, and a container or a pod"
    [[ -z $diff && $engine == heaplens ]] || wrong_call "--attach goes with neither --diff nor --engine"
  else
    [[ -z $image$pod_container && $pid == 1 ]] || wrong_call "--image, --pid and --target are for --attach"
  fi

  if [[ $diff =~ ^0*([1-9][0-9]{0,5})([smh]?)$ ]]; then
    case ${BASH_REMATCH[2]} in
      h) delay=$((BASH_REMATCH[1] * 3600)) ;;
      m) delay=$((BASH_REMATCH[1] * 60)) ;;
      *) delay=${BASH_REMATCH[1]} ;;
    esac
  elif [[ -n $diff ]]; then
    earlier=$diff
    [[ $earlier != -* ]] || earlier=./$earlier
    [[ -f $earlier && -r $earlier ]] || wrong_call "--diff takes a time such as 60s, or a readable .hprof file; $diff is neither"
    is_dump "$earlier" || wrong_call "$diff is not a heap dump; --diff takes the .hprof of an earlier run"
  fi
}

is_dump() { [[ $(head -c 8 "$1" | tr -d '\0') == heap_v2/ ]]; }

clean_up() {
  [[ -z $forwarder ]] || kill "$forwarder" 2>/dev/null || true
  rm -rf ${work:+"$work"} ${staging:+"$staging"}
}

# ---- Finding the service

choose_engine_command() {
  if [[ -n ${DOCKER-} ]]; then
    read -ra docker <<<"$DOCKER"
  elif ! have docker && have podman; then
    docker=(podman)
  else
    docker=(docker)
  fi
}

inspect() { "${docker[@]}" container inspect --format "$2" "$1"; }
variable_of() { inspect "$1" '{{range .Config.Env}}{{println .}}{{end}}' | sed -n "s/^$2=//p" | tail -n 1; }

find_container() {
  local running id name ports listen found=()
  running=$("${docker[@]}" ps --format '{{.ID}} {{.Names}} {{.Ports}}') ||
    die "'${docker[*]} ps' failed. Is the engine running? If it needs root, set DOCKER=\"sudo docker\"."
  while read -r id name ports; do
    [[ -n $id ]] || continue
    listen=$(variable_of "$id" HEAPLENS_LISTEN 2>/dev/null) || continue
    if [[ $listen != off && (-n $listen || $ports =~ (^|[^0-9])9334/tcp) ]]; then found+=("$name"); fi
  done <<<"$running"
  case ${#found[@]} in
    0) die "no running container sets HEAPLENS_LISTEN or exposes port 9334. Start one, or name it: doflame.sh CONTAINER" ;;
    1) container=${found[0]} ;;
    *) die "several containers run heaplens: ${found[*]}. Name one: doflame.sh ${found[0]}" ;;
  esac
}

# Sets $port, and $address to where the service is found from inside its own network namespace.
use_listen_address() {
  address=127.0.0.1
  [[ -n $1 ]] || return 0
  [[ $1 != off ]] || die "$target has HEAPLENS_LISTEN=off, so it serves no profiles. Restart it with HEAPLENS_LISTEN=:9334."
  [[ $1 =~ ^([][A-Za-z0-9:.-]*:)?([0-9]+)$ ]] || die "$target listens on '$1', which is not HOST:PORT."
  port=${BASH_REMATCH[2]}
  case ${BASH_REMATCH[1]} in
    # [::] takes IPv4 too, and a container may have 127.0.0.1 without ::1.
    '' | : | 0.0.0.0: | '[::]:') ;;
    *) address=${BASH_REMATCH[1]%:} ;;
  esac
}

# The heaplens command's --listen overrides the variable. Another program's --listen is its own business.
listen_flag_of_container() {
  inspect "$container" '{{println .Path}}{{range .Args}}{{println .}}{{end}}' | {
    local word previous=''
    read -r word
    [[ ${word##*/} == heaplens ]] || return 0
    while read -r word && [[ $word != -- ]]; do
      [[ $previous != --listen ]] || printf '%s' "$word"
      [[ $word != --listen=* ]] || printf '%s' "${word#*=}"
      previous=$word
    done
  }
}

has_tools() { [[ $("${docker[@]}" image inspect --format '{{index .Config.Labels "heaplens.tools"}}' "$1" 2>/dev/null) == [0-9]* ]]; }

connect_to_container() {
  local state listen
  have "${docker[0]}" || die "${docker[0]} is not installed. Install Docker or Podman, set DOCKER, or use --pod NS/NAME."
  [[ -n $container ]] || find_container
  target="container $container" name=$container
  state=$(inspect "$container" '{{.State.Status}}') || die "cannot inspect $target. '${docker[*]} ps' lists the running ones."
  [[ $state == running ]] || die "$target is $state, not running. If it had a HEAPLENS_DUMP_DIR, its last profiles are there."
  listen=$(listen_flag_of_container)
  use_listen_address "${listen:-$(variable_of "$container" HEAPLENS_LISTEN)}"

  image=$(inspect "$container" '{{.Image}}')
  if has_tools "$image"; then
    # From inside the container's network it makes no difference how the port is published, or if at all.
    client=image base_url=http://$address:$port
  else
    image=''
    find_address_from_host
  fi
  [[ -n $token ]] || read_container_token
}

find_address_from_host() {
  local endpoint published
  # Loopback and container addresses would lead to some other service from here.
  endpoint=$("${docker[@]}" context inspect --format '{{.Endpoints.docker.Host}}' 2>/dev/null) || endpoint=''
  [[ $endpoint != ssh://* && ($endpoint != tcp://* || $endpoint =~ //(localhost|127\.0\.0\.1):) ]] ||
    die "$target runs on $endpoint. Run this script on that host."
  have curl || die "curl is not installed, and $target has none to lend. Install curl."

  published=$("${docker[@]}" port "$container" "$port/tcp" 2>/dev/null | sed -n 1p) || published=''
  if [[ $(inspect "$container" '{{.HostConfig.NetworkMode}}') == host ]]; then
    base_url=http://$address:$port
  elif [[ -n $published ]]; then
    published=${published/#0.0.0.0:/127.0.0.1:}
    base_url=http://${published/#\[::\]:/[::1]:}
  else
    address=$(inspect "$container" '{{range .NetworkSettings.Networks}}{{println .IPAddress}}{{end}}' | sed -n '/^[0-9]/{p;q;}')
    [[ -n $address ]] || die "$target has no address that this host can reach. Start it with -p 127.0.0.1::$port."
    base_url=http://$address:$port
    unreachable_hint=" On a Mac, or with a rootless engine, also start it with -p 127.0.0.1::$port."
  fi
}

read_token() {
  read -r token <"$1" || true
  token=${token%$'\r'}
  [[ -n $token ]] || die "$2 holds no token. Set HEAPLENS_TOKEN_FILE to a file that does."
}

# copy_out PATH FILE: follows links. Docker needs -L for that; Podman always does it, and refuses -L.
# The command's name does not tell them apart, as `docker` may be Podman.
copy_out() {
  if "${docker[@]}" cp -L "$container:$1" "$2" || "${docker[@]}" cp "$container:$1" "$2"; then
    # A link that was copied as a link would lead to a file of this host.
    [[ -L $2 || ! -r $2 ]] || return 0
  fi >/dev/null 2>&1
  rm -f "$2" 2>/dev/null
  return 1
}

read_container_token() {
  local path
  path=$(variable_of "$container" HEAPLENS_TOKEN_FILE)
  [[ -n $path ]] || return 0
  # `cp` works without a shell in the image; `exec` also sees into a tmpfs.
  if copy_out "$path" "$work/token" || "${docker[@]}" exec "$container" cat -- "$path" >"$work/token" 2>/dev/null; then
    read_token "$work/token" "$path in $target"
  fi
}

pod_field() { kubectl get pod --namespace "${pod%/*}" "$name" --output "jsonpath=$1"; }

connect_to_pod() {
  local phase listen
  have kubectl || die "--pod needs kubectl, which is not installed."
  target="pod $pod" name=${pod#*/}
  phase=$(pod_field '{.status.phase}') || die "cannot read $target. 'kubectl get pods -n ${pod%/*}' lists the pods there."
  [[ $phase == Running ]] || die "$target is $phase, not Running. See 'kubectl describe pod -n ${pod%/*} $name'."
  listen=$(pod_field '{.spec.containers[*].env[?(@.name=="HEAPLENS_LISTEN")].value}')
  use_listen_address "${listen%% *}"

  # The proxy takes the Authorization header for itself, so a token has to go by port-forward.
  proxy_path=/api/v1/namespaces/${pod%/*}/pods/$name:$port/proxy
  if ! kubectl get --request-timeout 5s --raw "$proxy_path/status" >/dev/null 2>"$work/error"; then
    say "using port-forward, as the API server's proxy gave: $(excerpt <"$work/error")"
    forward_port
  else
    client=proxy
  fi
  find_image_of_pod
}

# Tools never run in the pod, where they would count against its memory limit.
find_image_of_pod() {
  local id candidates
  for id in $(pod_field '{.status.containerStatuses[*].imageID}'); do
    image=${id#*://}
    if has_tools "$image"; then return; fi
  done

  # containerd gives a digest that the local engine knows only if it pushed or pulled that image, and a
  # tag may have moved. So the newest local images are searched for the very program that the pod runs.
  candidates=$("${docker[@]}" images --quiet --no-trunc --filter label=heaplens.tools 2>/dev/null | uniq | sed -n 1,10p) || candidates=''
  [[ -z $candidates ]] || fetch /hprof "$work/probe.hprof"
  for image in $candidates; do
    # Several images may have that program, and not all of them jeprof.
    if image_has_program_of "$work/probe.hprof" && image_has_engine; then return; fi
  done
  image=''
}

# A build is known by its build ID, which is near the start of the file, or else by its path in Nix's store.
image_has_program_of() {
  local program start build_id
  program=$(program_of "$1")
  start=$(code_mappings "$1" | sed -n '1{s/^0*//;s/-.*//p;}')
  build_id=$(sed -n "s/^# build-id $start //p" "$1")
  [[ -n $build_id || $program == /nix/store/* ]] || return 1
  # An image may have no perl, so the bytes are compared here.
  start=$(in_image none head -c 1048576 "$program" </dev/null 2>/dev/null | od -An -v -tx1 | tr -d ' \n') || return 1
  [[ $start == *"$build_id"* ]]
}

forward_port() {
  local attempt
  have curl || die "port-forward needs curl, which is not installed."
  : >"$work/forward"
  kubectl port-forward --namespace "${pod%/*}" --address 127.0.0.1 "pod/$name" ":$port" >"$work/forward" 2>&1 &
  forwarder=$!
  for ((attempt = 0; attempt < 150; attempt++)); do
    base_url=$(sed -n 's|^Forwarding from \(127\.0\.0\.1:[0-9]*\) .*|http://\1|p' "$work/forward")
    [[ -z $base_url ]] || return 0
    kill -0 "$forwarder" 2>/dev/null || break
    sleep 0.2
  done
  die "port-forward to $target failed: $(excerpt <"$work/forward")" \
    "You need 'get' on pods/proxy or 'create' on pods/portforward, and a service on port $port."
}

# ---- Fetching

# in_image NETWORK PROGRAM ARGUMENTS...: a container of its own, so it takes none of the service's memory.
in_image() {
  "${docker[@]}" run --rm --interactive --pull never --network "$1" --read-only --tmpfs /tmp --workdir /tmp \
    --cap-drop ALL --security-opt no-new-privileges --no-healthcheck --log-driver none \
    --env HEAPLENS_LISTEN=off --entrypoint "$2" "$image" "${@:3}"
}

# fetch ROUTE FILE
fetch() {
  local curl=(curl) status
  if [[ $client == proxy ]]; then
    kubectl get --request-timeout 2m --raw "$proxy_path$1" >"$2" 2>"$work/error" ||
      die "$target did not give $1: $(excerpt <"$work/error") Its /status page may say why."
    return
  fi

  [[ $client == host ]] || curl=(in_image "container:$container" /bin/curl)
  # The token goes by standard input, where `ps` does not show it.
  printf '%s' "${token:+Authorization: Bearer $token}" |
    "${curl[@]}" --disable --silent --show-error --globoff --noproxy '*' --connect-timeout 5 --max-time 120 \
      --header @- --write-out '%{stderr}%{http_code}\n' "$base_url$1" >"$2" 2>"$work/error" ||
    die "cannot get $1 from $target at $base_url: $(sed '/^[0-9]*$/d' "$work/error" | excerpt)" \
      "Check that it is up, calls heaplens::serve and has HEAPLENS_LISTEN=:$port.$unreachable_hint"
  status=$(sed -n '/^[0-9][0-9][0-9]$/p' "$work/error")
  case $status in
    200) ;;
    401 | 403) die "$target answered HTTP $status: the token is missing or wrong. Set HEAPLENS_TOKEN_FILE to a file that holds it." ;;
    *) die "$target answered $1 with HTTP $status: $(excerpt <"$2") 'heaplens doctor' or its /status page may say why." ;;
  esac
}

# take_dump before|after SUFFIX: a dump is saved at once, as the service may be about to die.
take_dump() {
  fetch /hprof "$work/$1.hprof"
  is_dump "$work/$1.hprof" || die "$target answered /hprof with something other than a heap dump. Is port $port heaplens'?"
  save "$1.hprof" "$2"
}

# ---- Drawing

# The /proc/PID/maps lines of a dump's executable files. The first is the program's.
code_mappings() { sed -n '/^[0-9a-f]*-[0-9a-f]* ..x. [^/]* \//p' "$1"; }
code_files() { code_mappings "$1" | sed 's|^[^/]*||'; }
program_of() { code_files "$1" | sed -n 1p; }
build_of() { program_of "$1" && sed -n '/^# build-id /{s/.* //p;q;}' "$1"; }

image_has_engine() { [[ $engine == heaplens ]] || in_image none /bin/sh -c 'command -v jeprof' </dev/null >/dev/null; }

choose_tools() {
  if [[ -n $image ]] && image_has_engine; then
    tools=image
  elif [[ -z $pod ]] && have "$engine" && { [[ $engine == heaplens ]] || have flamegraph.pl; }; then
    tools=host
  elif [[ -n $image ]]; then
    die "the image of $target has no jeprof, as it was made with 'jeprof = false'." \
      "Leave out --engine jeprof to let its heaplens draw, or build it with jeprof."
  elif [[ $engine == jeprof ]]; then
    die "--engine jeprof needs a local image made by mkProfiledImage, or, for a container, jeprof and flamegraph.pl on this host." \
      "Leave it out to let the service draw."
  elif [[ -n $earlier ]] && ! { [[ -f ${earlier%.hprof}.perf ]] && have heaplens; }; then
    die "without the image's tools, --diff FILE needs heaplens on this host and the earlier run's .perf beside its .hprof." \
      "--diff 60s needs neither."
  else
    tools=service
  fi
}

process_of() { sed -n 's/^# process \([0-9]* [0-9a-f]*\) .*/\1/p' "$1"; }

# A dump from heaplens 0.1.0 does not name its process. Then the program's address has to tell.
is_another_process() {
  local before after
  before=$(process_of "$work/before.hprof")
  after=$(process_of "$work/after.hprof")
  if [[ -z $before || -z $after ]]; then
    before=$(code_mappings "$work/before.hprof" | sed -n 1p)
    after=$(code_mappings "$work/after.hprof" | sed -n 1p)
  fi
  [[ $before != "$after" ]]
}

# Addresses mean nothing in another build, and growth means little across a restart.
compare_processes() {
  [[ $(build_of "$work/before.hprof") == "$(build_of "$work/after.hprof")" ]] ||
    die "the earlier dump is of another program or build, so this one's symbols do not fit it. Compare the two .perf files with 'heaplens diff'."
  is_another_process || return 0
  [[ -z $delay ]] || die "$target restarted between the two dumps. Run this again."
  say "warning: the earlier dump is of another process, so the graph compares two runs of the service"
}

copy_binaries() {
  local path
  while IFS= read -r path; do
    [[ $path != */../* && $path != *' (deleted)' && ! -e $work/root$path ]] || continue
    mkdir -p "$work/root${path%/*}"
    copy_out "$path" "$work/root$path" ||
      say "warning: cannot copy $(excerpt <<<"$path")out of $target, so its frames will have no names"
  done < <(code_files "$work/after.hprof")
}

# run_tool OUTPUT 'INPUT [INPUT]' PROGRAM ARGUMENTS...: runs a program in a directory that has the inputs.
run_tool() {
  local output=$1 inputs status=0
  read -ra inputs <<<"$2"
  shift 2
  (
    cd "$work"
    [[ $tools == image ]] || exec "$@"
    # The inputs travel on standard input: a bind mount would not survive a remote engine or SELinux.
    # shellcheck disable=SC2016 # The container's shell expands these.
    cat "${inputs[@]}" | in_image none /bin/sh -c 'head -c "$1" >"$2" && cat >"$3" && shift 3 && exec "$@"' \
      sh $(($(wc -c <"${inputs[0]}"))) "${inputs[0]}" "${inputs[1]:-/dev/null}" "$@"
  ) >"$work/$output" 2>"$work/error" || status=$?
  # jeprof says this on every run.
  sed '/^Using local file /d' "$work/error" >&2
  ((status == 0)) || die "$1 failed on the dump, which is kept as $out/$stem.hprof."
}

draw_with_heaplens() {
  local options=(-o -)
  [[ $tools == image ]] || options+=(--sysroot root)
  run_tool after.perf after.hprof heaplens convert after.hprof --to folded "${options[@]}"
  if [[ -f $work/before.hprof ]]; then
    run_tool graph.svg 'before.hprof after.hprof' heaplens diff before.hprof after.hprof "${options[@]}"
  else
    run_tool graph.svg after.hprof heaplens flame after.hprof "${options[@]}"
  fi
}

# fold_with_jeprof before|after
fold_with_jeprof() {
  local dump=$1.hprof
  if [[ $tools == host ]]; then
    # jeprof has no sysroot, so the dump's paths are pointed at the copies.
    dump=$1.copies.hprof
    ROOT=$work/root perl -pe 's{^([0-9a-f]+-[0-9a-f]+ [^/]* )/}{$1$ENV{ROOT}/}' <"$work/$1.hprof" >"$work/$dump"
  fi
  run_tool "$1.collapsed" "$dump" jeprof --collapsed "$(program_of "$work/$dump")" "$dump"
  # jeprof tags names with addresses, and keeps the frames of a prefixed jemalloc and of Rust's global
  # allocator, which would get a diff's colour.
  local shim=';([^;]*__rust_)?(re)?alloc(_zeroed)?(<[^;]*>)?(\[inline\])?'
  local allocator=';([^;]*GlobalAlloc>::|_rjem_|heaplens_recorder::).*'
  sed -E -e 's/<[0-9a-f]{16}>//g' -e "s/($shim)*($allocator)? ([0-9]+)\$/ \9/" \
    "$work/$1.collapsed" >"$work/$1.perf"
}

draw_with_jeprof() {
  local input=after.perf
  fold_with_jeprof after
  if [[ -f $work/before.hprof ]]; then
    fold_with_jeprof before
    input=both.perf
    # shellcheck disable=SC2016 # Perl's variables.
    run_tool $input 'before.perf after.perf' perl -ne '
      $bytes{$1}[$ARGV eq "after.perf"] += $2 if /^(.*) (\d+)$/;
      END { printf "%s %d %d\n", $_, @{$bytes{$_}}[0, 1] for sort keys %bytes }' before.perf after.perf
  fi
  run_tool graph.svg $input flamegraph.pl --colors mem --countname bytes --title "Live heap of $name" $input
}

draw_with_service() {
  say "no tools for $target here, so the service draws: each file is of its own moment"
  fetch '/flamegraph?format=folded' "$work/after.perf"
  if [[ -n $earlier ]]; then
    cp "${earlier%.hprof}.perf" "$work/before.perf"
    run_tool graph.svg 'before.perf after.perf' heaplens diff before.perf after.perf -o -
  else
    fetch "/flamegraph${delay:+?since=${delay}s}" "$work/graph.svg"
  fi
}

# ---- Attaching

# A pod's log has one stream, so the three results come one after the other. Each folded line ends in a number.
# shellcheck disable=SC2016 # The container's shell expands these.
attach_script='cd /tmp && heaplens attach --listen off -o heap.pb.gz "$@" 2>&1 &&
  echo "== perf" && heaplens convert heap.pb.gz --to folded -o - 2>/dev/null &&
  echo "== svg" && heaplens flame heap.pb.gz -o - 2>/dev/null'

# It has to be root to open the files of another user's process.
attach_to_container() {
  have "${docker[0]}" || die "${docker[0]} is not installed. Install Docker or Podman, set DOCKER, or use --pod NS/NAME."
  target="container $container" name=$container
  "${docker[@]}" run --rm --pid "container:$container" --network none --read-only --tmpfs /tmp --user 0 \
    --cap-drop ALL --cap-add SYS_PTRACE --cap-add DAC_OVERRIDE --security-opt no-new-privileges --no-healthcheck \
    --log-driver none --entrypoint /bin/sh "$image" -c "$attach_script" sh --for "$attach" "$pid"
}

attach_to_pod() {
  local debugger=heaplens-$$-$RANDOM attempt state
  have kubectl || die "--pod needs kubectl, which is not installed."
  target="pod $pod" name=${pod#*/}
  [[ -n $pod_container ]] || pod_container=$(pod_field '{.spec.containers[0].name}') || return
  # With the runtime's default filter on both, heaplens knows that the process's is no stricter.
  echo '{"securityContext": {"runAsUser": 0, "runAsNonRoot": false, "seccompProfile": {"type": "RuntimeDefault"}}}' >"$work/custom.json"
  kubectl debug --namespace "${pod%/*}" "$name" --quiet --profile general --custom "$work/custom.json" --image "$image" \
    --container "$debugger" --target "$pod_container" -- /bin/sh -c "$attach_script" sh --for "$attach" "$pid" || return
  for ((attempt = 0; attempt < 300; attempt++)); do
    state=$(pod_field "{.status.ephemeralContainerStatuses[?(@.name==\"$debugger\")].state}") || return
    [[ $state != *running* && $state != *terminated* && $state != *BackOff* ]] || break
    sleep 1
  done
  kubectl logs --namespace "${pod%/*}" "$name" --container "$debugger" --follow
}

attach_and_save() {
  say "attaching for $attach"
  if [[ -n $pod ]]; then attach_to_pod; else attach_to_container; fi >"$work/answer" || true
  sed '/^== perf$/,$d' "$work/answer" | tr -d '\000-\010\013-\037\177' >"$work/verdict.txt"
  cat "$work/verdict.txt" >&2
  [[ $(tail -n 1 "$work/answer") == *'</svg>' ]] || die "there is no profile of $target. The lines above say why."
  sed -e '1,/^== perf$/d' -e '/^== svg$/,$d' "$work/answer" >"$work/after.perf"
  sed '1,/^== svg$/d' "$work/answer" >"$work/graph.svg"
  save verdict.txt txt
}

# ---- Saving

# Takes a name that no earlier or concurrent run has.
reserve_name() {
  local base attempt=1
  if ! mkdir -p "$out" || [[ ! -w $out ]]; then die "cannot write to $out. Choose another directory with -o."; fi
  base=${name//[^A-Za-z0-9_.-]/}-$(date -u +%Y%m%dT%H%M%SZ)
  stem=$base
  until [[ ! -e $out/$stem.svg && ! -e $out/$stem.hprof && ! -e $out/$stem.before.hprof ]] && mkdir "$out/.$stem" 2>/dev/null; do
    ((++attempt < 100)) || die "cannot create files in $out. Is the disk full? Choose another directory with -o."
    stem=$base-$attempt
  done
  staging=$out/.$stem
}

# save FILE SUFFIX: the file appears whole or not at all.
save() {
  [[ -n $stem ]] || reserve_name
  cp "$work/$1" "$staging/$1" || die "cannot write to $out. Is the disk full? Choose another directory with -o."
  mv -n "$staging/$1" "$out/$stem.$2"
}

dump_and_draw() {
  if [[ -n $pod ]]; then connect_to_pod; else connect_to_container; fi
  choose_tools

  if [[ -n $delay ]]; then
    take_dump before before.hprof
    say "waiting $delay s for the second dump"
    sleep "$delay"
  elif [[ -n $earlier ]]; then
    cp "$earlier" "$work/before.hprof"
  fi
  take_dump after hprof
  [[ ! -f $work/before.hprof ]] || compare_processes

  [[ $tools != host ]] || copy_binaries
  if [[ $tools == service ]]; then draw_with_service; else "draw_with_$engine"; fi
}

main() {
  parse_arguments "$@"
  trap clean_up EXIT
  trap 'exit 130' INT
  trap 'exit 143' TERM HUP
  # jeprof cannot read a path with a space in it.
  [[ ${TMPDIR-} == /* && $TMPDIR != *[[:space:]]* ]] || TMPDIR=/tmp
  work=$(mktemp -d "$TMPDIR/doflame.XXXXXX")
  work=$(cd "$work" && pwd -P)

  if [[ -n ${HEAPLENS_TOKEN_FILE-} ]]; then
    [[ -r $HEAPLENS_TOKEN_FILE && ! -d $HEAPLENS_TOKEN_FILE ]] || die "cannot read HEAPLENS_TOKEN_FILE ($HEAPLENS_TOKEN_FILE). Correct or unset it."
    read_token "$HEAPLENS_TOKEN_FILE" "$HEAPLENS_TOKEN_FILE"
  fi
  choose_engine_command
  if [[ -n $attach ]]; then attach_and_save; else dump_and_draw; fi
  save after.perf perf
  save graph.svg svg
  printf '%s\n' "$out/$stem.svg"
}

main "$@"
