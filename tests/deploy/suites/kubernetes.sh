# The manifests and `doflame.sh --pod`, against a real API server.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and helpers.sh.
# shellcheck source=tests/deploy/control-plane.sh
source "$here/control-plane.sh"

# overlay DIRECTORY RESOURCE COMPONENT...
overlay() {
  mkdir -p "$1"
  cp -r "$repository/k8s" "$1"
  jq -n --arg resource "$2" '{namespace: "heaplens", resources: [$resource],
    components: ["k8s/components/" + $ARGS.positional[]]}' --args "${@:3}" >"$1/kustomization.yaml"
}

apply_strictly() {
  kubectl apply --validate=strict --warnings-as-errors --kustomize "$@" 2>warnings || fail "$(cat warnings)"
  assert_equal "$(cat warnings)" ''
}

has_ended() { ! grep -q '^State:.S' "/proc/$1/status"; }

test_the_component_adds_what_our_own_deployment_has() {
  overlay again k8s profiling
  diff <(render "$repository/k8s") <(render again)
}

test_the_component_keeps_what_a_deployment_already_has() {
  overlay shop shop.yaml profiling
  cp "$here/shop.yaml" shop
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
  cp "$here/shop.yaml" shop
  apply_strictly shop
  admitted_pod app=shop

  overlay persistent k8s persistent-dumps
  apply_strictly persistent
  assert_equal "$(kubectl get deployment --namespace heaplens heaplens --output json |
    jq -c '.spec | [.strategy.type, .template.spec.volumes]')" \
    '["Recreate",[{"name":"heaplens-dumps","persistentVolumeClaim":{"claimName":"heaplens-dumps"}}]]'
}

test_doflame_on_a_pod() {
  start_control_plane
  apply_strictly "$repository/k8s"
  local pod earlier
  pod=$(admitted_pod app.kubernetes.io/name=heaplens)
  make_bare_host
  link_programs bin kubectl
  doflame_refuses 1 'is Pending, not Running' --pod "heaplens/$pod"
  doflame_refuses 1 'cannot read pod' --pod heaplens/absent

  echo "through the proxy, with the pod's image in Docker"
  read_deployment
  start_demo --network "$network" "${pod_options[@]}" "$image"
  report_running "$pod" "$container" "docker://$(docker inspect --format '{{.Id}}' "$image")"
  doflame --pod "heaplens/$pod" --engine jeprof
  assert_leak_drawn "$demo_leak"
  doflame --pod "heaplens/$pod" --diff 2s
  assert_growth_drawn "$demo_leak"

  echo "through the proxy, with neither Docker nor curl"
  rm bin/docker bin/curl
  doflame --pod "heaplens/$pod"
  assert_matches stderr 'the service draws'
  assert_leak_drawn "$demo_leak"
  earlier=$hprof
  link_programs bin "$heaplens"
  sleep 2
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
