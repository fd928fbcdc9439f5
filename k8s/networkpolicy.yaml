# Only the monitoring namespace reaches the pod, and the pod reaches nothing.
# The kubelet's probes and `kubectl port-forward` are not subject to it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: heaplens
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: heaplens
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels:
              kubernetes.io/metadata.name: monitoring
      ports:
        - protocol: TCP
          port: 9334
