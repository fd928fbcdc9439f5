# A real etcd, kube-apiserver and controller manager, with no kubelet. Needs root. Sourced.
# shellcheck shell=bash disable=SC2154 # Variables come from run.sh and harness.sh.

# Starts them in the network namespace of an idle container, on the new Docker network $network,
# and points KUBECONFIG at them. They end with the calling shell.
start_control_plane() {
  local holder address pid
  require etcd kube-apiserver kube-controller-manager nsenter openssl
  network=$(docker network create --label "$run_id=$test_name" "$run_id")
  holder=$(start --network "$network" --no-healthcheck --env HEAPLENS_LISTEN=off --entrypoint sleep "$image" 900)
  address=$(address_of "$holder")
  pid=$(docker inspect --format '{{.State.Pid}}' "$holder")

  servers=()
  trap '(($? == 0)) || tail -n 5 ./*.log; kill -KILL "${servers[@]}"' EXIT
  serve() {
    nsenter --target "$pid" --net "$@" >"$1.log" 2>&1 3>&- 9>&- &
    servers+=($!)
  }

  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  openssl genrsa -out service-accounts.key 2048
  export KUBECONFIG=$PWD/kubeconfig KUBECACHEDIR=$PWD/kube-cache NO_PROXY=$address
  kubectl config set-cluster test --server "https://$address:6443" --certificate-authority "$PWD/certificates/apiserver.crt"
  kubectl config set-credentials admin --token "$token"
  kubectl config set-context test --cluster test --user admin
  kubectl config use-context test

  serve etcd --data-dir etcd
  serve kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
    --advertise-address "$address" --endpoint-reconciler-type none --service-cluster-ip-range 10.96.0.0/24 \
    --token-auth-file tokens.csv --authorization-mode RBAC --service-account-issuer https://kubernetes.default.svc \
    --service-account-key-file service-accounts.key --service-account-signing-key-file service-accounts.key
  wait_until 120 kubectl get --raw /readyz
  serve kube-controller-manager --kubeconfig "$KUBECONFIG" --leader-elect=false --secure-port 0 \
    --controllers daemonset,deployment,replicaset,statefulset,serviceaccount
}

# Prints the name of the one pod that the controllers made for a selector, once it has been admitted.
admitted_pod() {
  has_pod() { kubectl get pods --namespace heaplens --selector "$1" --output 'jsonpath={.items[0].metadata.name}'; }
  wait_until 60 has_pod "$1"
  has_pod "$1"
}

# report_running POD CONTAINER IMAGE_ID: does the kubelet's part, with a Docker container as the pod.
report_running() {
  kubectl patch pod --namespace heaplens "$1" --subresource status --type merge --patch "$(
    jq -nc --arg ip "$(address_of "$2")" --arg id "$3" '{status: {phase: "Running", podIP: $ip, podIPs: [{$ip}],
      containerStatuses: [{name: "heaplens", image: "heaplens:latest", imageID: $id, ready: true, restartCount: 0}]}}'
  )"
}
