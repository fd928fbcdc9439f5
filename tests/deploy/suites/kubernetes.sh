# The manifests and `doflame.sh --pod`, against a real API server.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.
# shellcheck source=tests/deploy/control-plane.sh
source "$here/control-plane.sh"
# shellcheck source=tests/deploy/pod.sh
source "$here/pod.sh"

apply_strictly() {
  kubectl apply --validate=strict --warnings-as-errors --kustomize "$@" 2>warnings || fail "$(cat warnings)"
  assert_equal "$(cat warnings)" ''
}

has_ended() { ! grep -q '^State:.S' "/proc/$1/status"; }

# has_snapshots CONTAINER COUNT
has_snapshots() { (($(get "http://$(address_of "$1"):9334/metrics" | sed -n 's/^heaplens_history_snapshots //p') + 0 >= $2)); }

# Tags $run_id:rebuilt, which is newer than $image and has another program at the same path.
make_image_of_another_build() {
  local copy
  copy=$(docker create --label "$run_id=$test_name" "$image")
  docker cp /bin/true "$copy:$(docker inspect --format '{{index .Config.Entrypoint 0}}' "$image")"
  docker commit "$copy" "$run_id:rebuilt"
}

# A wrapped program's image has the heaplens that the demo's has. The copy is newer, so it is looked at first.
make_image_of_this_build_without_jeprof() {
  local small
  small=$(image_of small)
  docker commit "$(docker create --label "$run_id=$test_name" "$small")" "$run_id:no-jeprof"
}

# In a network namespace of its own, whose one address besides loopback is IPv6.
test_the_probes_reach_a_pod_that_has_only_an_ipv6_address() {
  local listen server
  require ip nsenter unshare
  read_deployment
  listen=$(jq -r '.containers[0].env[] | select(.name == "HEAPLENS_LISTEN").value' pod.json)
  assert_equal "$(docker inspect "$image" | jq -r '.[0].Config.Env[] | select(test("^HEAPLENS_LISTEN="))')" "HEAPLENS_LISTEN=$listen"

  export HEAPLENS_LISTEN=$listen
  unshare --net sh -c 'ip link set lo up && ip address add 2001:db8::2/64 dev lo nodad && exec "$@"' sh "$heaplens" serve >url &
  server=$!
  # shellcheck disable=SC2064 # The variable is gone by then.
  trap "kill $server" EXIT
  wait_until 30 test -s url
  in_pod() { nsenter --target "$server" --net "$@"; }
  in_pod curl --fail --silent --show-error --noproxy '*' \
    "http://[2001:db8::2]:9334$(jq -r '.containers[0].readinessProbe.httpGet.path' pod.json)"
  in_pod "$heaplens" healthcheck
  in_pod "$heaplens" healthcheck '[::1]:9334'
}

test_every_alloy_job_is_shared_among_the_nodes() {
  tr -d ' \t\n' <"$repository/k8s/alloy/config.alloy" >config
  assert_equal "$(grep -o 'clustering{enabled=true}' config | wc -l)" "$(grep -o 'pyroscope\.scrape"' config | wc -l)"
  grep -v '^ *#' "$repository/k8s/alloy/values.yaml" | tr -d ' \n' >values
  assert_matches values '^alloy:clustering:enabled:true'
}

test_the_component_adds_what_our_own_deployment_has() {
  overlay again k8s profiling
  diff <(render "$repository/k8s") <(render again)
}

test_the_component_keeps_what_a_deployment_already_has() {
  overlay shop shop.yaml profiling
  render shop | jq .spec.template >template.json
  assert_equal "$(jq -c '[.spec.containers[] | [.name, ([.ports[]?.containerPort] | sort), ([.env[]?.name] | sort), [.volumeMounts[]?.name]]]' template.json)" \
    '[["shop",[8080,9334],["CURRENCY","HEAPLENS_DUMP_DIR","HEAPLENS_LISTEN"],["heaplens-dumps"]],["proxy",[],[],[]]]'
  assert_equal "$(jq -r '.metadata.annotations["profiles.grafana.com/memory.scrape"]' template.json)" true
}

test_the_api_server_accepts_the_manifests_and_admits_the_pods() {
  start_control_plane
  apply_strictly "$repository/k8s"
  admitted_pod app.kubernetes.io/name=heaplens

  if kubectl run --namespace heaplens unrestricted --image none 2>refusal; then fail "Pod Security is not enforced"; fi
  assert_matches refusal 'violates PodSecurity "restricted'

  overlay shop shop.yaml profiling
  apply_strictly shop
  admitted_pod app=shop

  overlay persistent k8s persistent-dumps
  apply_strictly persistent
  assert_equal "$(kubectl get deployment --namespace heaplens heaplens --output json |
    jq -c '.spec | [.strategy.type, .template.spec.volumes]')" \
    '["Recreate",[{"name":"heaplens-dumps","persistentVolumeClaim":{"claimName":"heaplens-dumps"}}]]'
}

test_injected_workloads_are_admitted_and_answer_through_the_api_server() {
  local pod name
  start_control_plane
  kubectl apply --filename "$repository/k8s/namespace.yaml"
  # A DaemonSet has pods only where there is a node that counts as ready.
  echo '{"apiVersion": "v1", "kind": "Node", "metadata": {"name": "one"}}' | kubectl create --filename -
  kubectl taint node one node.kubernetes.io/not-ready-
  overlay injected workloads.yaml inject
  apply_strictly injected
  for name in collector worker cache; do
    pod=$(admitted_pod app=$name)
    kubectl get pod --namespace heaplens "$pod" --output json | jq .spec >pod.json
    assert_equal "$(jq -r '.initContainers[0].name' pod.json)" heaplens-inject
  done

  start_pod "$network"
  fill_redis
  report_running "$pod" "$container" any
  "$heaplens" top --pods heaplens/app=cache --timeout 60s --json >top.json
  assert_equal "$(jq -c '[.replicas[] | [.pod, .error]]' top.json)" '[["cache-0",null]]'
  make_bare_host
  link_programs bin kubectl
  doflame --pod heaplens/cache-0
  assert_leak_drawn debugCommand
}

test_leaks_and_top_ask_every_pod_through_the_api_server() {
  local pods selector=heaplens/app.kubernetes.io/name=heaplens
  start_control_plane
  apply_strictly "$repository/k8s"
  kubectl scale --namespace heaplens deployment/heaplens --replicas 4
  wait_until 60 kubectl get pods --namespace heaplens --output 'jsonpath={.items[3].metadata.name}'
  read -ra pods <<<"$(kubectl get pods --namespace heaplens --output 'jsonpath={.items[*].metadata.name}')"

  echo "one leaks, one is idle, one wants a token, and one has not started"
  echo s3cret >token
  report_running "${pods[1]}" "$(start --network "$network" "$image" serve)" any
  report_running "${pods[2]}" "$(start --network "$network" --volume "$PWD/token:/run/token:ro" --env HEAPLENS_TOKEN_FILE=/run/token "$image" serve)" any
  start_demo --network "$network" --env HEAPLENS_SNAPSHOT_INTERVAL=500ms --env _RJEM_MALLOC_CONF=lg_prof_sample:15 "$image"
  report_running "${pods[0]}" "$container" any
  wait_until 90 has_snapshots "$container" 24

  # Had the token gone to the API server, that would have refused every request.
  HEAPLENS_TOKEN_FILE=token "$heaplens" leaks --pods $selector --timeout 60s --json >leaks.json
  assert_equal "$(jq -r '[.replicas[].pod] | join(" ")' leaks.json)" "${pods[*]}"
  jq -r '.replicas[] | .verdict // .error' leaks.json | paste -sd '|' >rows
  assert_matches rows '^leak\|(too-early|none)\|it wants a token[^|]*\|the pod is Pending'
  jq -r '.suspects[0].function' leaks.json >suspect
  assert_matches suspect "$demo_leak"
  kubectl get --raw "$(jq -r '.replicas[0].url' leaks.json)/healthz"

  "$heaplens" top --pods $selector --timeout 60s --json >top.json
  assert_equal "$(jq -r --arg leak "$demo_leak" '.outliers[] | select(.function | test($leak)).replicas[].pod' top.json)" "${pods[0]}"
  if "$heaplens" leaks --pods heaplens/app=absent 2>refusal; then fail "no pods gave a verdict"; fi
  assert_matches refusal 'no pod in heaplens matches'
}

test_the_alerts_component_scrapes_the_port_that_the_pods_have() {
  overlay alerting k8s alerts
  render alerting | jq -s 'INDEX(.kind)' >objects.json
  assert_equal "$(jq -r '.PodMonitor.spec.podMetricsEndpoints[0].port' objects.json)" \
    "$(jq -r '.Deployment.spec.template.spec.containers[0].ports[0].name' objects.json)"
  jq -r '.PrometheusRule.spec.groups[].rules[].expr' objects.json >expressions
  assert_matches expressions "^up\{job=\"$(jq -r '.PodMonitor.spec.podMetricsEndpoints[0].relabelings[0].replacement' objects.json)\"\}"
}

test_doflame_on_a_pod() {
  start_control_plane
  apply_strictly "$repository/k8s"
  local pod earlier digest
  digest=$(printf %064d 1)
  pod=$(admitted_pod app.kubernetes.io/name=heaplens)
  make_bare_host
  link_programs bin kubectl
  doflame_refuses 1 'is Pending, not Running' --pod "heaplens/$pod"
  doflame_refuses 1 'cannot read pod' --pod heaplens/absent

  echo "through the proxy, with the pod's image in Docker"
  read_deployment
  start_demo --network "$network" "${pod_options[@]}" "$image"
  report_running "$pod" "$container" "docker.io/library/import-2030-01-01@sha256:$digest"
  make_image_of_another_build
  make_image_of_this_build_without_jeprof
  doflame --pod "heaplens/$pod" --engine jeprof
  assert_leak_drawn "$demo_leak"
  report_running "$pod" "$container" "registry.example.com/heaplens@sha256:$digest"
  doflame --pod "heaplens/$pod" --diff 2s
  assert_growth_drawn "$demo_leak"
  if grep 'the service draws' stderr; then fail "the local image was not used"; fi

  echo "an image of another build is not used"
  sed -i "s/reference=$run_id/&:rebuilt/" bin/docker
  doflame_refuses 1 'needs a local image' --pod "heaplens/$pod" --engine jeprof
  echo "cri-dockerd gives the engine's own ID, which needs no search"
  report_running "$pod" "$container" "docker://$(docker inspect --format '{{.Id}}' "$image")"
  doflame --pod "heaplens/$pod"
  if grep 'the service draws' stderr; then fail "the local image was not used"; fi

  echo "through the proxy, with neither Docker nor curl"
  rm bin/docker bin/curl
  doflame --pod "heaplens/$pod"
  assert_matches stderr 'the service draws'
  assert_leak_drawn "$demo_leak"
  earlier=$hprof
  link_programs bin "$heaplens"
  local metrics=(get "http://$(address_of "$container"):9334/metrics")
  wait_until 30 heap_reaches $(($(heap_in "${metrics[@]}") + 10 * mebibyte)) "${metrics[@]}"
  doflame --pod "heaplens/$pod" --diff "$earlier"
  assert_growth_drawn "$demo_leak"

  echo "a token rules the proxy out, and without a kubelet the real port-forward fails"
  link_programs bin curl
  echo s3cret >token
  # shellcheck disable=SC2034 # Read by start_demo.
  curl_options=(--header 'Authorization: Bearer s3cret')
  start_demo --network "$network" --publish 127.0.0.1::9334 --volume "$PWD/token:/run/token:ro" --env HEAPLENS_TOKEN_FILE=/run/token "$image"
  report_running "$pod" "$container" elsewhere
  doflame_refuses 1 'port-forward to pod .* failed' --pod "heaplens/$pod"

  echo "so Docker's published port stands in for the forwarded one"
  rm bin/kubectl
  cat >bin/kubectl <<END
#!/bin/sh
[ "\$1" = port-forward ] || exec $(command -v kubectl) "\$@"
echo \$\$ >$PWD/forwarder
echo "Forwarding from $(docker port "$container" 9334/tcp) -> 9334"
exec sleep 120
END
  chmod +x bin/kubectl
  doflame_refuses 1 'HTTP 401.*Set HEAPLENS_TOKEN_FILE' --pod "heaplens/$pod"
  HEAPLENS_TOKEN_FILE=token doflame --pod "heaplens/$pod"
  assert_leak_drawn "$demo_leak"
  wait_until 5 has_ended "$(cat forwarder)"
}

# Without a kubelet nothing starts the ephemeral container, so Docker runs what the API server has stored for it.
test_doflame_attaches_to_a_pod() {
  start_control_plane
  wait_until 60 kubectl run shop --image none
  make_bare_host
  start_plain_leak
  cat >run-debugger <<END
#!$(command -v bash)
export PATH=$PATH
kubectl get pod shop --output json | jq '.spec.ephemeralContainers[0]' >$PWD/debugger.json
mapfile -d '' words < <(jq -j '"--user=\\(.securityContext.runAsUser)", "--cap-add=\\(.securityContext.capabilities.add[])",
  "--entrypoint=\\(.command[0])", .image, .command[1:][] | . + "\\u0000"' $PWD/debugger.json)
exec docker run --rm --network none --pid container:$container "\${words[@]}"
END
  cat >bin/kubectl <<END
#!/bin/sh
case "\$*" in
  logs*) exec $PWD/run-debugger ;;
  *ephemeralContainerStatuses*) echo running ;;
  *) exec $(command -v kubectl) "\$@" ;;
esac
END
  chmod +x run-debugger bin/kubectl
  doflame_attached --image "$image" --pod default/shop
  assert_equal "$(jq -c '[.targetContainerName, .securityContext.seccompProfile.type]' debugger.json)" '["shop","RuntimeDefault"]'
}
